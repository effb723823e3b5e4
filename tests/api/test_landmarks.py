import json
import math
from dataclasses import replace

import numpy as np
import pytest
from garments import SIDE, draw_garments
from PIL import Image

import growdet
from growdet.data.reading import read_dataset
from growdet.evaluation.metrics import evaluate
from growdet.structures import Boxes, Kind
from growdet.structures.points import group_points


@pytest.fixture(scope="module")
def trousers(tmp_path_factory):
    """Examples, and other pictures."""
    return [draw_garments(tmp_path_factory.mktemp("trousers"), ["trousers"], 3, seed) for seed in (0, 1)]


@pytest.fixture(scope="module")
def enrolled(trousers, tmp_path_factory):
    return growdet.enroll(
        "base", trousers[0], landmarks=True, out=tmp_path_factory.mktemp("points") / "m.safetensors"
    )


def test_three_pictures_enrol_landmarks(enrolled, trousers, cli):
    scores = json.loads(cli("eval", enrolled.path, trousers[1], "--json", "--engine", "torch")[1])
    assert len(enrolled.classes) == 7 and scores["pck"] > 0.75 and scores["ap"] > 0.5


@pytest.mark.default_engine
def test_a_prediction_has_points_and_draws_them(enrolled, trousers):
    sample = read_dataset(trousers[1], landmarks=True).samples[0]
    result = enrolled.predict(sample.path)
    crotch = next(each for each in result.to_dict()["detections"] if each["class"] == "trousers crotch")
    true = sample.boxes.centres[enrolled.classes.index("trousers crotch")]
    assert np.linalg.norm(true - crotch["point"]) < 20
    x, y = map(round, crotch["point"])
    assert result.draw().getpixel((x, y)) != Image.open(sample.path).getpixel((x, y))


def test_coco_and_yolo_keypoints_read_alike(tmp_path):
    (tmp_path / "images").mkdir(), (tmp_path / "labels").mkdir()
    Image.new("RGB", (200, 100)).save(tmp_path / "images/a.jpg")
    (tmp_path / "labels/a.txt").write_text("0 0.5 0.5 0.8 0.8 0.25 0.5 2 0 0 0\n")
    (tmp_path / "data.yaml").write_text(
        "train: images\nnames: [coat]\nkpt_shape: [2, 3]\nkpt_names: {0: [cuff, hem]}\n"
    )
    coat = {"image_id": 1, "category_id": 1, "bbox": [20, 10, 160, 80], "keypoints": [50, 50, 2, 0, 0, 0]}
    categories = [{"id": 1, "name": "coat", "keypoints": ["cuff", "hem"]}]
    images = [{"id": 1, "file_name": "a.jpg"}]
    (tmp_path / "a.json").write_text(
        json.dumps({"images": images, "annotations": [coat], "categories": categories})
    )
    for name in "data.yaml", "a.json":
        dataset = read_dataset(tmp_path / name, landmarks=True)
        boxes = dataset.samples[0].boxes
        assert dataset.classes == ["cuff", "hem"] and read_dataset(tmp_path / name).classes == ["coat"]
        np.testing.assert_allclose(boxes.xyxy, [[45, 47.5, 55, 52.5], [20, 10, 180, 90]], atol=1e-3)
        assert boxes.kinds.tolist() == [Kind.OBJECT, Kind.CROWD]
        cuff = read_dataset(tmp_path / name, landmarks=True, outlines=True).samples[0].boxes.outlines[0]
        np.testing.assert_allclose(cuff.bounds, [20, 10, 180, 90], atol=1e-3)


@pytest.mark.parametrize(("distance", "ap", "pck"), [(0, 1, 1), (12, 0.6, 1), (17, 0.2, 0), (40, 0, 0)])
def test_points_are_scored_by_their_distance(distance, ap, pck):
    """The object is 160 pixels a side, so the similarity is exp(-distance ** 2 / 512)."""
    truth, found = Boxes.of([[45, 45, 55, 55]]), Boxes.of([[49 + distance, 49, 51 + distance, 51]])
    metrics = evaluate([truth], [found], ["cuff"], 0.5, "landmarks")
    assert metrics.ap == pytest.approx(ap) and metrics.own["pck"] == pck


@pytest.mark.slow
def test_a_centernet_trains_on_landmarks_and_enrols_others(trousers, tmp_path):
    shirts = draw_garments(tmp_path / "shirts", ["shirt"], 4, seed=2)
    model = growdet.train(shirts, landmarks=True, out=tmp_path / "run", imgsz=64, batch=4, epochs=1, memory=0)
    grown = model.enroll(trousers[0], shots=1)
    assert (grown.card.architecture, len(grown.classes)) == ("centernet-r18", 13 + 7)
    assert "pck" in grown.eval(trousers[1]).to_dict()


def test_bad_input_is_refused(enrolled, trousers, parts, cli, tmp_path):
    for words, cause in [
        (["enroll", "base", parts, "--landmarks"], "kpt_shape"),
        (["train", trousers[0], "--landmarks", "--model", "grow-s"], "use growdet enroll"),
        (["learn", enrolled.path, trousers[1]], "use growdet enroll"),
    ]:
        code, _, err = cli(*words, "--out", tmp_path / "out")
        assert code == 1 and cause in err and not (tmp_path / "out").exists()


@pytest.fixture(scope="module")
def finder(trousers):
    """A model of the garments' boxes."""
    model = growdet.enroll("base", trousers[0])
    return model.forget(*(name for name in model.classes if name != "trousers")).with_threshold(0.1)


@pytest.fixture(scope="module")
def pair(trousers, tmp_path_factory):
    """Two garments in one picture, as COCO keypoints."""
    folder, labels = tmp_path_factory.mktemp("pair"), json.loads(trousers[1].read_text())
    picture = Image.new("RGB", (2 * SIDE, SIDE))
    for number in range(2):
        picture.paste(Image.open(trousers[1].with_name(f"{number}.jpg")), (number * SIDE, 0))
    picture.save(folder / "0.jpg", quality=95)
    second = labels["annotations"][1]
    second["image_id"], second["bbox"][0] = 0, second["bbox"][0] + SIDE
    second["keypoints"][::3] = [x + SIDE for x in second["keypoints"][::3]]
    del labels["images"][1:], labels["annotations"][2:]
    (folder / "annotations.json").write_text(json.dumps(labels))
    return folder


def test_each_object_has_its_own_points(finder, enrolled, pair, tmp_path):
    result = finder.predict(pair / "0.jpg", points=enrolled.path, max_detections=2)
    labels = json.loads((pair / "annotations.json").read_text())["annotations"]
    result.save(tmp_path / "found.json")
    records = json.loads((tmp_path / "found.json").read_text())
    crotch, drawn = enrolled.classes.index("trousers crotch"), result.draw()
    plain = replace(result, landmarks=None).draw()
    assert sorted(found.point[0] > SIDE for found in result) == [False, True]
    for found, line, row, record in zip(
        result, result.to_dict()["detections"], result.to_rows(), records, strict=True
    ):
        true = np.reshape(labels[found.point[0] > SIDE]["keypoints"], (-1, 3))
        point = found.points["trousers crotch"]
        assert found.name == "trousers" and list(found.points) == enrolled.classes
        assert math.dist(point[:2], true[crotch, :2]) < 25
        assert line["points"]["trousers crotch"] == pytest.approx(point, abs=0.01)
        assert (row["trousers crotch_x"], row["trousers crotch_y"]) == point[:2]
        assert np.reshape(record["keypoints"], (7, 3))[crotch] == pytest.approx([*point[:2], 1], abs=0.01)
        place = round(point.x), round(point.y)
        assert drawn.getpixel(place) != plain.getpixel(place)


def test_a_point_counts_only_on_its_own_object(finder, enrolled, pair, cli, tmp_path):
    finder.save(boxes := tmp_path / "boxes.safetensors")
    scores = json.loads(cli("eval", boxes, pair, "--points", enrolled.path, "--json")[1])
    assert scores["pck"] > 0.6 and list(scores["per_class"]) == ["trousers"]

    labels = json.loads((pair / "annotations.json").read_text())
    first, second = labels["annotations"]
    first["keypoints"], second["keypoints"] = second["keypoints"], first["keypoints"]
    (tmp_path / "swapped.json").write_text(json.dumps(labels))
    assert finder.eval(tmp_path / "swapped.json", images=pair, points=enrolled).own["pck"] == 0


def test_points_needs_boxes_and_landmarks_and_never_replaces_its_model(enrolled, pair, cli):
    for words, cause in [
        (["predict", "base", pair, "--points", "base"], "enroll --landmarks"),
        (["predict", enrolled.path, pair, "--points", enrolled.path], "finds the objects"),
        (
            [
                "eval",
                "base",
                pair,
                "--points",
                enrolled.path,
                "--conf=0.5",
                "--overwrite",
                "--out",
                enrolled.path,
            ],
            enrolled.path.name,
        ),
    ]:
        code, _, err = cli(*words)
        assert code == 1 and cause in err


def points_at(*rows):
    """Each is x, y, a label and a score."""
    table = np.reshape(rows, (-1, 4))
    return Boxes.of(np.hstack([table[:, :2] - 1, table[:, :2] + 1]), table[:, 2], table[:, 3])


@pytest.mark.parametrize(
    ("boxes", "points", "owners"),
    [
        ([[0, 0, 100, 100], [80, 0, 180, 100]], [(90, 50, 0, 0.91), (10, 50, 0, 0.9)], [1, 0]),
        ([[0, 0, 100, 100], [80, 0, 180, 100]], [(90, 50, 0, 0.999), (10, 50, 0, 0.6)], [0, None]),
        ([[0, 0, 300, 300], [10, 10, 50, 50]], [(20, 20, 0, 0.9)], [1]),
        ([[0, 0, 100, 100]], [(104, 50, 0, 0.9), (50, 50, 1, 1.0), (130, 50, 2, 0.9)], [0, 0, None]),
        ([], [(5, 5, 0, 0.9)], [None]),
        ([[0, 0, 100, 100]], [], []),
    ],
    ids=["overlap", "faint rival", "nested", "outside", "no object", "no point"],
)
def test_a_point_goes_to_its_likeliest_object(boxes, points, owners):
    grouped = group_points(Boxes.of(boxes), points_at(*points))
    owner_at = {point[:2]: owner for owner, own in enumerate(grouped) for point in own.values()}
    assert [owner_at.get(point[:2]) for point in points] == owners
    assert sum(map(len, grouped)) == len(owner_at)
