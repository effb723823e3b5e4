"""The verb `eval`, and what `train` says at its end."""

import json
import shutil

import pytest

import growdet
from growdet.data.reading import read_dataset


@pytest.fixture(scope="module")
def model(trained):
    return growdet.load(trained)


def test_a_run_reports_its_estimate_and_its_advice(trained, model):
    page = (trained / "report.html").read_text()
    assert f"finds about <strong>{100 * model.card.estimate.recall:.0f}%</strong>" in page
    assert f"<title>{trained.name} · " in page and "should help most" in page


def test_a_threshold_is_tried_and_stored_in_a_copy(trained, model, parts, tmp_path, cli):
    before, tuned = (trained / "model.safetensors").read_bytes(), tmp_path / "tuned.safetensors"
    code, text, _ = cli("eval", trained, parts, "--conf", 1, "--out", tuned, "--json")
    scores = json.loads(text)
    assert (code, scores["threshold"], scores["recall"]) == (0, 1, 0)
    assert scores["ap"] == pytest.approx(model.card.estimate.ap, abs=0.05)
    assert [row[-1] for row in scores["confusion"]["matrix"]][:-1] == [
        model.card.estimate.per_class_objects[name] for name in scores["confusion"]["classes"][:-1]
    ]
    assert (trained / "model.safetensors").read_bytes() == before
    copy, photo = growdet.load(tuned), next(parts.parent.glob("val/images/*"))
    assert (copy.card.threshold, copy.card.estimate) == (1, None)
    assert len(model.predict(photo)) > len(copy.predict(photo)) == 0
    assert copy.ancestor.samefile(model.path)  # so `learn` finds its memory
    assert model.with_threshold(1).card == copy.card and model.card.threshold < 1
    with pytest.raises(growdet.GrowdetError, match="from 0 to 1"):
        model.with_threshold(float("nan"))


def test_a_class_that_takes_anothers_objects_is_shown(trained, parts, tmp_path, cli):
    """Here the data calls every key a nut, and so does not name the class that the model finds on them."""
    data = shutil.copytree(parts.parent, tmp_path / "nuts")
    (data / "data.yaml").write_text("train: train/images\nval: val/images\nnames: [nut]\n")
    for labels in data.glob("*/labels/*.txt"):
        labels.write_text("".join(f"0{line[1:]}\n" for line in labels.read_text().splitlines()))
    code, text, _ = cli("eval", trained, data, "--out", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert code == 0 and "Confusion matrix" in text
    assert "count as mistakes: key (" in text and "count as mistakes: key (" in page
    assert f"<title>{trained.name} on nuts · " in page and "nut called key" in page


def test_a_score_of_training_photos_is_marked(model, parts, tmp_path):
    with pytest.warns(match="was trained on (9|10) of these 10 photos"):
        metrics = model.eval(parts, split="train", out=tmp_path / "report.html")
    assert metrics.advice is None and "On new photos" not in (tmp_path / "report.html").read_text()


def test_bad_flags_are_refused_before_anything_is_written(trained, parts, tmp_path, cli):
    (tmp_path / "old.html").write_text("mine")
    (tmp_path / "photo.html").symlink_to(next(parts.parent.glob("val/images/*")))
    for flags, cause in [
        (["--conf", 2], "from 0 to 1"),
        (["--out", tmp_path / "scores.json"], "name an .html file"),
        (["--out", tmp_path / "tuned.safetensors"], "give one with --conf"),
        (["--out", tmp_path / "old.html"], "already exists"),
        (["--out", tmp_path / "photo.html", "--overwrite"], "what is being read"),
        (["--conf", 0.5, "--out", trained / "model.safetensors", "--overwrite"], "what is being read"),
    ]:
        code, _, error = cli("eval", trained, parts, *flags)
        assert code == 1 and cause in error and error.count("\n") == 1, flags
    assert len(list(tmp_path.iterdir())) == 2 and (tmp_path / "old.html").read_text() == "mine"


def test_eval_counts_the_boxes_that_predict_gives(trained, more_parts):
    """Untaught parts get several names, of which `predict` keeps one."""
    model = growdet.load(trained).enroll(more_parts, classes=["gear", "spanner"], shots=1)
    paths = [sample.path for sample in read_dataset(more_parts, purpose="eval").samples]
    counts = model.eval(more_parts, conf=0.06).counts
    given, guesses = (
        sum(int((each.boxes.scores >= 0.06).sum()) for each in model.predict(paths, conf=conf))
        for conf in (0.06, 0.01)
    )
    assert counts.hits + counts.false_alarms == given < guesses
