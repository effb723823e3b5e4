"""A user who labels a suite set on the page, one photo at a time, while the model learns by itself."""

import shutil
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks.common import Row
from benchmarks.scoring import Scorer
from growdet.api.workspace import Edit, Mark, Workspace
from growdet.data.dataset import Dataset, Sample
from growdet.data.reading import read_dataset
from growdet.structures import Boxes, box_iou

SAME_OBJECT = 0.3  # IoU from which a suggestion is dragged into place, and not rejected
TOLERANCES = 0.5, 0.75  # IoU from which it is right as it stands


def paired(truth: Boxes, shown: Boxes) -> dict[int, tuple[int, float]]:
    """For each suggestion that is put to use, its object and their IoU. Those of the right class go first."""
    overlaps, pairs = box_iou(shown.xyxy, truth.xyxy), {}
    worth = (overlaps + (shown.labels[:, None] == truth.labels)) * (overlaps >= SAME_OBJECT)
    while worth.max(initial=0) > 0:
        row, column = np.unravel_index(worth.argmax(), worth.shape)
        pairs[int(row)] = int(column), float(overlaps[row, column])
        worth[row], worth[:, column] = 0, 0
    return pairs


def edits(truth: Boxes, shown: Boxes, tolerance: float) -> int:
    """One each to draw, drag, relabel or reject a box, and one to accept the rest. Or else draw them all."""
    pairs = paired(truth, shown)
    faults = [
        int(iou < tolerance) + int(shown.labels[row] != truth.labels[column])
        for row, (column, iou) in pairs.items()
    ]
    corrected = len(truth) + len(shown) - 2 * len(pairs) + sum(faults) + (0 in faults)
    return min(corrected, len(truth))


def label(workspace: Workspace, name: str, sample: Sample, classes: Sequence[str]) -> Counter:
    """Give the photo its true boxes, reject the false suggestions, and mark it done."""
    objects = sample.boxes.objects
    ids = [workspace.labels.add_class(classes[each]) for each in objects.labels]
    workspace.watch([name])
    while (found := workspace.suggestions([name]).get(name)) is None:
        time.sleep(0.05)
    truth = Boxes.of(objects.xyxy, ids)
    shown = found[found.scores >= workspace.confidence]
    marks = [Mark(f"true {row}", ids[row], tuple(box)) for row, box in enumerate(truth.xyxy.tolist())]
    marks += [
        Mark(f"false {row}", int(shown.labels[row]), tuple(shown.xyxy[row].tolist()), "rejected")
        for row in sorted(set(range(len(shown))) - paired(truth, shown).keys())
    ]
    workspace.labels.edit(name, Edit(marks, done=True))
    workspace.model()  # enrols the boxes, as the page does while they are drawn
    return Counter({"boxes": len(truth)} | {f"edits at {t}": edits(truth, shown, t) for t in TOLERANCES})


def session(
    order: Dataset, listed: int, scored: Dataset, folder: Path, seconds: float, later_every: int = 1
) -> Row:
    """A round of learning follows each of the `listed` first photos, and every `later_every`th of the others.

    After the listed ones, the model that makes the suggestions is scored.
    """
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    row, work, rounds = {}, Counter(), []
    shutil.copy(order.samples[0].path, folder)
    with Workspace(folder) as workspace:
        workspace.load_model()
        for count, sample in enumerate(order.samples, 1):
            if count > 1:  # no time goes to reading photos between the rounds
                shutil.copy(sample.path, folder)
                workspace.scan()
            work.update(label(workspace, sample.path.name, sample, order.classes))
            learns = count <= listed or (count % later_every == 0 and count < len(order.samples))
            (job := workspace.learn(seconds * learns)).wait()
            assert job.state == "finished", job.outcome
            rounds += [time.monotonic() - job.started] * learns
            if count == listed:
                model, estimate = workspace.model(), workspace.estimate
                row = Scorer(model, scored)(model) | {"trained on": len(workspace.version.photos)}
                if estimate:
                    low, high = estimate.ap_range
                    row |= {"estimated AP": 100 * estimate.ap, "from": 100 * low, "to": 100 * high}
    shares = {f"share at {t}": work[f"edits at {t}"] / work["boxes"] for t in TOLERANCES}
    return row | work | shares | {"mean round s": np.mean(rounds), "longest round s": max(rounds)}


def suite_order(folder: Path, seed: int, count: int) -> tuple[Dataset, int]:
    """`count` photos: the few list and then other training photos, each shuffled. Also the length of the list."""
    whole, few = (read_dataset(folder / "train" / name) for name in ("annotations.json", "few.json"))
    listed, rng = {sample.path for sample in few.samples}, np.random.default_rng(seed)
    shuffled = [whole.samples[index] for index in rng.permutation(len(whole.samples))]
    ordered = sorted(shuffled, key=lambda sample: sample.path not in listed)
    return Dataset(whole.classes, ordered[:count]), len(listed)
