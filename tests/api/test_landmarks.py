import json

import numpy as np
import pytest
from PIL import Image

import growdet
from benchmarks.garments import draw_garments
from growdet.data.reading import read_dataset
from growdet.evaluation.metrics import evaluate
from growdet.structures import Boxes, Kind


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


@pytest.mark.parametrize(("distance", "ap", "pck"), [(0, 1, 1), (12, 0.6, 1), (17, 0.2, 0), (40, 0, 0)])
def test_points_are_scored_by_their_distance(distance, ap, pck):
    """The object is 160 pixels a side, so the similarity is exp(-distance ** 2 / 512)."""
    truth, found = Boxes.of([[45, 45, 55, 55]]), Boxes.of([[49 + distance, 49, 51 + distance, 51]])
    metrics = evaluate([truth], [found], ["cuff"], 0.5, "landmarks")
    assert metrics.ap == pytest.approx(ap) and metrics.own["pck"] == pck


def test_a_centernet_trains_on_landmarks_and_enrols_others(trousers, tmp_path):
    shirts = draw_garments(tmp_path / "shirts", ["shirt"], 4, seed=2)
    model = growdet.train(shirts, landmarks=True, out=tmp_path / "run", imgsz=96, batch=4, epochs=2, memory=0)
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
