"""The model learns after each done photo, is tested only on photos that it has not seen, and must win to take over."""

import shutil
from unittest.mock import patch

import numpy as np
import pytest
import torch
from label_files import image, put, yolo
from ui.workbench import SIZE, finish, photos

import growdet
from growdet.api.workspace import Edit, Mark, Workspace
from growdet.data.synthetic import draw_scene
from growdet.inference.feature_cache import FeatureCache
from growdet.models.file import features_digest, load_detector, save_detector
from growdet.models.locating import BASE
from growdet.structures import Boxes
from growdet.structures.duplicates import one_each
from growdet.workspace.assistant import Assistant
from growdet.workspace.marks import Finding
from growdet.workspace.training import RoundSet
from growdet.workspace.version import ModelVersion

pytestmark = pytest.mark.usefixtures("small_work")


def learn(workspace, seconds=600):
    (job := workspace.learn(seconds)).wait()
    assert job.state == "finished", job.outcome


def with_margin(boxes):
    """A way to draw that only training can learn."""
    return {name: np.add(own, [-8, -8, 8, 8]).tolist() for name, own in boxes.items()}


@pytest.mark.slow
def test_rounds_go_on_from_each_other_and_are_tested_on_later_photos(tmp_path):
    truth = {name: with_margin(boxes) for name, boxes in photos(tmp_path, 6).items()}
    with Workspace(tmp_path) as workspace:
        workspace.load_model()
        workspace.wait()
        made = []
        for name in list(truth)[:4]:
            finish(workspace, name, truth[name])
            learn(workspace)
            made.append(workspace.history.challenger("base"))
            assert name in made[-1].photos and name not in workspace.version.taught
            assert workspace.ready == 6 and len(workspace.suggestions(["5.jpg"])["5.jpg"])
        assert made[-1].forebears == tuple(each.run for each in reversed(made[:-1]))
        for version, following in zip(made, ["1.jpg", "2.jpg", "3.jpg"], strict=False):
            tested = workspace.store.findings(version.run)
            assert following in tested and version.taught.isdisjoint(tested)
        assert workspace.version.by_itself
        assert workspace.model().classes == ["gear", "spanner"]
        assert features_digest(workspace.model().detector) != features_digest(load_detector(BASE))

        shutil.copy(tmp_path / "0.jpg", tmp_path / "copy.jpg")
        workspace.scan()
        finish(workspace, "copy.jpg", truth["0.jpg"])
        finish(workspace, "4.jpg", truth["4.jpg"])
        learn(workspace, 0)
        assert list(workspace.store.findings(made[-1].run)) == ["4.jpg"]
        estimate, version = workspace.estimate, workspace.version
        assert estimate.ap_range[0] < estimate.ap < estimate.ap_range[1]
        assert (estimate.images, workspace.growth[-1]["photos"]) == (4, 6)
        assert workspace.model().card.estimate == estimate

    with Workspace(tmp_path) as workspace:
        workspace.load_model()
        learn(workspace, 0)
        assert (workspace.version, workspace.estimate.ap) == (version, pytest.approx(estimate.ap, abs=0.01))
        workspace.use_model(None)
        assert not workspace.history.challenger("base") and version in workspace.history.models


def test_a_rounds_model_enrols_a_restored_class_and_no_rejection_in_a_done_photo(tmp_path):
    truth = photos(tmp_path, 2)
    with Workspace(tmp_path) as workspace:
        workspace.load_model()
        finish(workspace, "0.jpg", truth["0.jpg"])
        workspace.labels.forget_class(1)
        learn(workspace)
        workspace.history.use(made := workspace.history.challenger("base"))
        workspace.use_model(made.run)
        assert workspace.model().classes == ["gear"]
        workspace.labels.restore_class(1)
        assert workspace.model().classes == ["gear", "spanner"]

        workspace.labels.edit("1.jpg", Edit([Mark("no", 0, tuple(truth["1.jpg"]["gear"][0]), "rejected")]))
        assert len(workspace.model().detector.classifier.negatives)
        workspace.labels.edit("1.jpg", Edit(done=True))
        assert not len(workspace.model().detector.classifier.negatives)


@pytest.mark.slow
def test_a_round_keeps_the_classes_of_the_starting_model(tmp_path, trained, parts):
    truth = photos(tmp_path, 1)
    draw_scene(np.random.default_rng(0), ["nut", "key"], SIZE)[0].save(tmp_path / "unboxed.jpg")
    with Workspace(tmp_path, trained) as workspace:
        workspace.load_model()
        finish(workspace, "0.jpg", truth["0.jpg"])
        finish(workspace, "unboxed.jpg", {})
        learn(workspace)
        (sample, _) = RoundSet.of(workspace.labels, {0: "nut", 1: "key"}).dataset.samples
        assert sample.target.known == {2, 3}  # so its nuts and keys are not background
        learnt = growdet.load(workspace.history.challenger(workspace.version.start).model)
    assert learnt.classes == ["nut", "key", "gear", "spanner"]
    before, after = (growdet.evaluate(model, parts, engine="torch").ap50 for model in (trained, learnt))
    assert after > before - 0.15


class Spoiling(Workspace):
    """Its training gives a model that finds nothing, and claims nothing."""

    def run_training(self, start, *, out, **_):
        model = self.model().detector
        with torch.no_grad():
            next(model.neck.parameters()).zero_()
            for layer in model.head.scores:
                layer.bias.fill_(-30)
        model.card = model.card.but(estimate=None)
        save_detector(model, out / "model.safetensors")


def test_a_worse_training_is_kept_and_does_not_take_over(tmp_path):
    truth = photos(tmp_path / "train", 2) | {
        f"../{n}": each for n, each in photos(tmp_path / "valid", 5).items()
    }
    (tmp_path / "valid/0.jpg").unlink()
    with Spoiling(tmp_path) as workspace:
        workspace.load_model()
        finish(workspace, "train/0.jpg", truth["0.jpg"])
        for name in "2.jpg", "3.jpg", "4.jpg":
            finish(workspace, f"valid/{name}", truth[f"../{name}"])
        (job := workspace.train(1)).wait()
        assert "It tested no better, 0 against" in job.outcome and "on 3 unseen photos" in job.outcome
        assert (workspace.version.model, len(workspace.history.models)) == ("base", 1)
        assert (workspace.estimate.source, workspace.estimate.images) == ("validation", 3)


def test_a_photo_is_tested_without_its_own_boxes(tmp_path):
    truth = photos(tmp_path, 2)
    with Workspace(tmp_path) as workspace:
        workspace.load_model()
        finish(workspace, "0.jpg", truth["0.jpg"])
        workspace.wait()
        shown = workspace.suggestions(["1.jpg"])["1.jpg"]
        finish(workspace, "1.jpg", truth["1.jpg"] | {"new": [[5, 5, 50, 50]]})
        learn(workspace, 0)
        finding = workspace.store.findings("base")["1.jpg"]
        assert finding.classes == [0, 1]
        np.testing.assert_allclose(one_each(finding.boxes).scores, shown.scores, atol=1e-3)
        assert len(workspace.model().classes) == 3


def test_accepted_boxes_do_not_favour_the_model_that_drew_them(tmp_path, monkeypatch):
    photos(tmp_path, 1)
    accepted, drawn = [10, 10, 110, 110], [150, 100, 250, 200]
    with Workspace(tmp_path) as workspace:
        finish(workspace, "0.jpg", {"a": [accepted, drawn]})
        workspace.load_model()
        out = workspace.history.new_run()
        save_detector(workspace.model().detector, out / "model.safetensors")
        rival = workspace.history.finished(ModelVersion("", "base", {0: "a"}, by_itself=True), out)
        workspace.history.challenge(rival)
        found = {"base": [accepted, [150, 100, 250, 185]], rival.run: [[10, 10, 110, 90], drawn]}
        monkeypatch.setattr(
            Assistant,
            "findings",
            lambda self, names: dict.fromkeys(names, Finding(Boxes.of(found[self.version.key], 0, 0.9), [0])),
        )
        learn(workspace, 0)
        assert workspace.version == rival


def test_only_a_done_training_photo_starts_a_round(tmp_path):
    truth = photos(tmp_path, 2)
    with Workspace(tmp_path) as workspace:
        workspace.load_model()
        workspace.wait()

        def seconds():
            earlier = workspace.learning
            workspace.learn_if_due()
            workspace.learning.cancel()
            workspace.learning.wait()
            return None if workspace.learning is earlier else workspace.learning.seconds

        label = workspace.labels.add_class("gear")
        assert (seconds(), seconds()) == (0, None)
        workspace.labels.edit("0.jpg", Edit([Mark("m", label, tuple(truth["0.jpg"]["gear"][0]))]))
        assert seconds() is None
        workspace.labels.edit("0.jpg", Edit(done=True))
        assert (seconds(), seconds(), seconds()) == (10, 0, None)  # a cancelled round is followed by its test
        workspace.learns_by_itself = False
        workspace.labels.edit("1.jpg", Edit(done=True))
        assert seconds() == 0
        assert not workspace.history.challenger("base")


def test_a_large_labelled_folder_holds_up_neither_train_nor_a_download(tmp_path, monkeypatch):
    monkeypatch.setattr("growdet.workspace.assistant.ENOUGH_EXAMPLES", 2)
    monkeypatch.setattr("growdet.workspace.learning.READ_AHEAD_SHARE", 0)
    monkeypatch.setattr(Assistant, "begin", lambda _: None)  # nothing is read in the background
    yolo(tmp_path)
    image(tmp_path / "images/a.jpg", seed=40)  # in no other test's cache
    for number in range(40):
        shutil.copy(tmp_path / "images/a.jpg", tmp_path / f"images/b{number:02}.jpg")
        put(tmp_path / f"labels/b{number:02}.txt", f"{int(number == 39)} 0.5 0.5 0.2 0.4")
    with Spoiling(tmp_path) as workspace:
        workspace.load_model()
        with patch.object(FeatureCache, "_encode", autospec=True, side_effect=FeatureCache._encode) as encode:
            assert workspace.model().card.lineage[-1]["boxes"] == {"cat": 2, "dog": 1}
        assert encode.call_count == 1  # the photos are copies
        test = workspace.learn(0)
        (job := workspace.train(1)).wait()
        assert (test.state, job.state) == ("cancelled", "finished")
        assert 3 <= workspace.estimate.images <= workspace.ready < 10


@pytest.mark.slow
def test_an_audit_finds_a_wrong_class(tmp_path):
    truth = photos(tmp_path, 6)
    wrong = truth["2.jpg"]["gear"].pop()
    truth["2.jpg"]["spanner"].append(wrong)
    with Workspace(tmp_path) as workspace:
        workspace.load_model()
        for name, boxes in truth.items():
            finish(workspace, name, boxes)
        (job := workspace.audit(0.3)).wait()
        assert job.outcome.startswith("Tested 6 done photos")
        fixes, tested = workspace.suspects()
        fix = next(each for each in fixes if each.kind == "wrong_class")
        assert (tested, fix.photo, fix.label) == (6, "2.jpg", 0)
        assert fix.replaces.box == pytest.approx(wrong, abs=0.01)
