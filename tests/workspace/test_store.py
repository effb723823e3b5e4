"""What a folder keeps between starts: the store of the first release, and the models that were trained."""

import shutil
import threading
from pathlib import Path

import pytest
from label_files import image, put, voc, voc_object

import growdet
from growdet.api.workspace import Edit, Mark, Workspace
from growdet.models.locating import BASE
from growdet.ui import views
from growdet.workspace import history
from growdet.workspace.version import ModelVersion


def test_a_store_of_the_first_release_opens_whole(tmp_path):
    """version-1.sqlite was written by growdet 0.1.0, for these files."""
    root = image(tmp_path / "set/a.jpg").parent
    image(root / "b.jpg")
    put(root / "a.xml", voc(voc_object() + voc_object("owl", [11, 11, 30, 40])))
    put(root / ".growdet/edits.sqlite", Path(__file__).with_name("version-1.sqlite").read_bytes())
    shutil.copytree(Path(__file__).parents[1] / "models/version-1", root / ".growdet/runs/1")
    for _ in "migrated", "opened again":
        with Workspace(root) as workspace:
            labels = workspace.labels
            assert [each.name for each in labels.classes()] == ["lynx", "owl", "nut"]
            assert [(mark.id, mark.label) for mark in labels.record("a.jpg").marks] == [
                ("file-0", 0),
                ("file-1", 1),
                ("m", 2),
            ]
            assert [mark.state for mark in labels.stored("b.jpg").marks] == ["rejected", "confirmed"]
            assert labels.record("b.jpg").done
            assert (workspace.version.run, workspace.version.classes) == ("runs/1", {2: "nut"})
            assert workspace.history.models == [workspace.version]
    with Workspace(root) as workspace:
        workspace.load_model()
        assert workspace.model().classes == ["lynx", "owl", "nut"]
        workspace.labels.edit("a.jpg", Edit(remove=["m"]), "first")
        workspace.labels.rename_class(0, "cat")
        workspace.save_labels(tmp_path / "out", "voc")
        assert (tmp_path / "out/a.xml").read_bytes() == (root / "a.xml").read_bytes()
        workspace.labels.undo("first", "second")
        assert workspace.labels.record("a.jpg").marks[-1].box == (1, 2, 30, 40)


def test_old_models_make_way_and_lose_their_checkpoints(tmp_path, monkeypatch):
    monkeypatch.setattr(history, "MOST_BYTES", 3500)
    with Workspace(image(tmp_path / "a.jpg").parent) as workspace:
        for _ in range(5):
            run = workspace.history.begin()
            for name in "model.safetensors", "with-pool.safetensors", "checkpoints/last":
                put(run / name, bytes(1000))
            version = workspace.history.finished(ModelVersion("", "base", {0: "a"}), run)
            workspace.history.challenge(version)
            workspace.history.use(version)
        for _ in range(3):  # a round's model never pushes out a training's, nor stays once it is passed over
            put((own := workspace.history.new_run()) / "model.safetensors", bytes(1000))
            version = workspace.history.finished(ModelVersion("", "base", {0: "a"}, by_itself=True), own)
            workspace.history.challenge(version)
        workspace.history.use(version)
    kept = sorted(path.relative_to(run.parent).as_posix() for path in run.parent.glob("*/*"))
    assert kept == [f"{number}/model.safetensors" for number in (3, 4, 5, 8)]
    with Workspace(tmp_path) as workspace:
        assert [each.run for each in workspace.history.models] == ["runs/3", "runs/4", "runs/5", "runs/8"]


def test_the_starting_model_is_never_listed_as_a_run(tmp_path):
    with Workspace(image(tmp_path / "a.jpg").parent) as workspace:
        workspace.history.use(ModelVersion("base", "base"))
    with Workspace(tmp_path) as workspace:
        assert (workspace.history.models, workspace.report) == ([], None)


class Held(Workspace):
    """Its training has passed its last look at the stop signal, and ends when the test lets it."""

    def run_training(self, start, *, out, watcher, stop, **_):
        watcher.warn("the pool may not pay: try --minutes 9")
        watcher.warn("the model does not know gears: --classes leaves them out")
        out.mkdir(parents=True)
        shutil.copy(BASE, out / "model.safetensors")
        self.begun.set()
        (self.ending or stop).wait()


@pytest.mark.usefixtures("small_work")
def test_a_late_cancel_or_a_stopped_server_leaves_the_model_and_says_so(tmp_path):
    with Held(image(tmp_path / "a.jpg").parent) as workspace:
        workspace.load_model()
        workspace.labels.edit(
            "a.jpg", Edit([Mark("m", workspace.labels.add_class("a"), (9, 9, 50, 50))], done=True)
        )
        workspace.begun, workspace.ending = threading.Event(), threading.Event()
        job = workspace.train(1)
        workspace.begun.wait()
        with pytest.raises(growdet.GrowdetError, match="already running"):
            workspace.use_model(None)
        assert job.cancel()
        workspace.ending.set()
        job.wait()
        assert (job.state, workspace.version.model, workspace.history.models) == ("cancelled", "base", [])
        notes = views.state(workspace, [], -1)["training"]["notes"]
        assert notes == ["the pool may not pay: try 9 minutes", "the model does not know gears"]

        workspace.ending = None
        workspace.train(1)
    for expected in "lost", None:
        with Workspace(tmp_path) as workspace:
            assert (views.state(workspace, [], -1)["training"] or {}).get("state") == expected
            assert not list(tmp_path.glob(".growdet/runs/*"))
