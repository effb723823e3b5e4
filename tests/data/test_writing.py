import json

import numpy as np
import pytest
import yaml
from label_files import coco, exif, image, put, yolo
from PIL import Image

from growdet.data.dataset import Dataset, Sample
from growdet.data.images import read_image
from growdet.data.naming import UniqueStems
from growdet.data.output_folder import RECORD
from growdet.data.reading import read_dataset, read_splits, read_validation
from growdet.data.writing import write_dataset
from growdet.errors import DataError, GrowdetError
from growdet.structures import Boxes, Target

FORMATS = ["coco", "yolo", "voc"]
CLASSES = ["no", "007", "猫 <b>&", "../../up", "=1+1", "a: b #c", "unused"]
NAMES = [
    "x/a.jpg",
    "y/a.jpg",
    "y/A.png",
    "a-2.jpg",
    "猫 é.v2.jpg",
    "classes.jpg",
    "b -1.jpg",
    "..\\..\\c.jpg",
]


def random_samples(folder, seed):
    random = np.random.default_rng(seed)
    samples = []
    for number, name in enumerate(NAMES):
        size, count = random.integers(20, 90, 2), random.integers(0, 6)
        starts = random.uniform(0, 0.8, (count, 2))
        shares = np.stack([starts, (starts + random.uniform(0.05, 0.5, (count, 2))).clip(0, 1)], 1)
        boxes = Boxes.of(shares * size, random.integers(0, 6, count), 1, random.integers(0, 3, count))
        turned = number == 1
        path = image(
            folder / name, size[::-1] if turned else size, seed=number, orientation=6 if turned else 1
        )
        samples.append(Sample(path, *size.tolist(), Target(boxes) if number != 3 else None))
    return samples


def assert_same(read, written):
    assert read.classes == written.classes
    found = {(sample.width, sample.height): sample for sample in read.samples}
    assert len(read.samples) == len(found) == len(written.samples)
    for sample in written.samples:
        other = found[sample.width, sample.height]
        pixels = (np.asarray(read_image(each.path), int) for each in (sample, other))
        assert np.abs(np.subtract(*pixels)).mean() < 6  # a turned JPEG is encoded again
        assert (not other.target) == (not sample.target)
        np.testing.assert_allclose(other.boxes.xyxy, sample.boxes.xyxy, atol=0.01)
        np.testing.assert_array_equal(other.boxes.labels, sample.boxes.labels)
        np.testing.assert_array_equal(other.boxes.kinds, sample.boxes.kinds)
    assert {problem.kind for problem in read.problems} <= {"no_label_file"}


@pytest.mark.parametrize("seed", range(6))
def test_a_chain_of_conversions_loses_nothing(tmp_path, seed):
    samples = random_samples(tmp_path / "in", seed)
    parts = {"few": samples[:2], "train": samples[:5], "val": samples[5:]}
    splits = original = {name: Dataset(CLASSES, own) for name, own in parts.items()}
    for format in np.random.default_rng(seed).permutation(FORMATS):
        write_dataset(splits, format, tmp_path / format)
        splits = read_splits(tmp_path / format)
        assert splits.keys() == original.keys()
        for name in original:
            assert_same(splits[name], original[name])
        assert_same(read_validation(tmp_path / format), original["val"])
    assert sorted(path.name for path in tmp_path.iterdir()) == ["coco", "in", "voc", "yolo"]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("split", ["all", "test", "../../odd name"])
def test_one_model_labelled_split(tmp_path, format, split):
    dataset = Dataset(CLASSES, random_samples(tmp_path / "in", 0))
    write_dataset({split: dataset}, format, out := tmp_path / "deep/out", model_labelled=True)
    assert_same(read_dataset(out), dataset)
    assert any(b"model-labelled" in path.read_bytes() for path in out.rglob("*") if path.is_file())
    assert {path.name for path in [*tmp_path.iterdir(), *out.parent.iterdir()]} == {"in", "deep", "out"}


def test_coco_ids_are_written_back_and_pycocotools_reads_them(tmp_path):
    image(tmp_path / "in/a.jpg")
    labels = coco(boxes=[(90, [1, 2, 3, 4])], categories=[(3, "a"), (90, "b")], image_id="img_007")
    write_dataset(read_splits(put(tmp_path / "in/a.json", labels)), "coco", tmp_path / "out")
    written = pytest.importorskip("pycocotools.coco").COCO(tmp_path / "out/annotations.json")
    assert (written.getImgIds(), written.getCatIds()) == (["img_007"], [3, 90])
    assert [(a["category_id"], a["bbox"]) for a in written.imgToAnns["img_007"]] == [(90, [1, 2, 3, 4])]


def test_nothing_is_replaced_unasked_and_only_a_data_set_when_asked(tmp_path):
    splits, out = read_splits(yolo(tmp_path / "in")), tmp_path / "out"
    write_dataset(splits, "voc", out)
    with pytest.raises(GrowdetError, match="already exists"):
        write_dataset(splits, "coco", out)
    write_dataset(splits, "coco", out, overwrite=True)
    assert sorted(path.name for path in out.iterdir()) == [RECORD, "annotations.json", "images"]
    with pytest.raises(GrowdetError, match="what is being read"):
        write_dataset(splits, "coco", tmp_path / "in", overwrite=True)
    put(out / "thesis.docx", "years of work")
    with pytest.raises(GrowdetError, match=r"thesis\.docx"):
        write_dataset(splits, "coco", out, overwrite=True)


@pytest.mark.parametrize(
    ("format", "images"), [("coco", "images"), ("yolo", "images/train"), ("voc", "JPEGImages")]
)
def test_a_set_with_no_record_is_known_by_its_content(tmp_path, format, images):
    splits, out = read_splits(yolo(tmp_path / "in")), tmp_path / "out"
    write_dataset(splits, format, out)
    (out / RECORD).unlink()
    added = image(out / images / "mine.jpg")
    with pytest.raises(GrowdetError, match=r"mine\.jpg"):
        write_dataset(splits, "coco", out, overwrite=True)
    added.unlink()
    write_dataset(splits, "coco", out, overwrite=True)
    assert read_dataset(out).format == "coco"


@pytest.mark.parametrize("split", ["all", "train", "val", "test"])
def test_one_yolo_split_has_both_keys_and_reads_back_as_one(tmp_path, split):
    write_dataset({split: read_dataset(yolo(tmp_path / "in"))}, "yolo", out := tmp_path / "out")
    settings = yaml.safe_load((out / "data.yaml").read_text())
    assert all((out / settings[key] / "a.jpg").is_file() for key in ("train", "val"))
    assert list(read_splits(out)) == ["train" if split == "all" else split]
    assert read_validation(out) is None


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("name", ["a.jpg", "a.webp"])
def test_supervision_sees_the_box_on_its_object_in_a_turned_photo(tmp_path, format, name):
    load = pytest.importorskip("supervision").DetectionDataset
    upright, box, out = Image.new("RGB", (60, 100)), [10, 20, 30, 80], tmp_path / "out"
    upright.paste("white", box)
    upright.transpose(Image.Transpose.ROTATE_90).save(tmp_path / name, exif=exif(6))
    samples = [Sample(tmp_path / name, 60, 100, Target(Boxes.of([box], 0)))]
    write_dataset({"all": Dataset(["cat"], samples)}, format, out)
    loader, *places = {
        "coco": (load.from_coco, "", "annotations.json"),
        "yolo": (load.from_yolo, "images/train", "labels/train", "data.yaml"),
        "voc": (load.from_pascal_voc, "JPEGImages", "Annotations"),
    }[format]
    ((path, found),) = loader(*(str(out / place) for place in places)).annotations.items()
    np.testing.assert_allclose(found.xyxy, [box], atol=0.01)
    with Image.open(path) as stored:
        assert not stored.getexif() and stored.convert("L").point(lambda v: v > 127).getbbox() == tuple(box)


def test_a_failed_write_leaves_the_earlier_output(tmp_path):
    splits, out = read_splits(yolo(tmp_path / "in")), tmp_path / "out"
    write_dataset(splits, "coco", out)
    (tmp_path / "in/images/a.jpg").unlink()
    with pytest.raises(DataError, match=r"a\.jpg"):
        write_dataset(splits, "yolo", out, overwrite=True)
    assert len(json.loads((out / "annotations.json").read_text())["annotations"]) == 1
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in", "out"]


def test_unique_stems():
    names = ["x/a.jpg", "y/a.png", "A.jpg", "a-2.jpg", "..", "../.b.jpg", "NUL.jpg", "clip.mp4:7", "c\n.jpg"]
    expected = ["a", "a-2", "A-3", "a-2-2", "image", "b", "_NUL", "clip.mp4_7", "c_"]
    assert list(map(UniqueStems().take, names)) == expected
