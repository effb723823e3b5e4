"""The first stage of the shipped `base` model: its prototypes and locator, from coco80's and voc07's training splits.

    python -m benchmarks.build_base DATA_FOLDER

It goes on from its last checkpoint if it is stopped. `benchmarks.pretraining` holds the later stages.
"""

import argparse
from dataclasses import replace
from pathlib import Path

from growdet.api.runs import open_run, plan_run
from growdet.cli.terminal import Terminal
from growdet.data.dataset import Dataset
from growdet.data.reading import read_dataset
from growdet.methods.supervised import Supervised
from growdet.models.coco import COCO_CLASSES
from growdet.models.file import save_detector
from growdet.models.locating import BASE
from growdet.models.starting import starting_model
from growdet.training.cached import NOMINAL_PASS_SECONDS, CachedRecipe
from growdet.training.loop import Loop, Schedule
from growdet.training.plan import ENCODING

TRAINING_SIZE, PREDICTION_SIZE = 308, 392
BATCH, STEPS = 8, 6_000
VIEWS_AN_IMAGE = 1.5  # each as it is, and then varied views
THRESHOLD = 0.25  # its best F1 lies lower, but that would let too much through for enrolled classes
COCO_NAME_OF = {
    "aeroplane": "airplane",
    "diningtable": "dining table",
    "motorbike": "motorcycle",
    "pottedplant": "potted plant",
    "sofa": "couch",
    "tvmonitor": "tv",
}


def read_both(folder: Path) -> Dataset:
    coco = read_dataset(folder / "coco80", split="train").with_classes(COCO_CLASSES)
    voc = read_dataset(folder / "voc07", split="trainval")
    names = [COCO_NAME_OF.get(name, name) for name in voc.classes]
    voc = replace(voc, classes=names).with_classes(COCO_CLASSES)
    # VOC leaves most kinds of object unlabelled, so only a third of its images teach background.
    known = frozenset(map(COCO_CLASSES.index, names))
    partial = [
        replace(sample, target=replace(sample.target, known=known)) if index % 3 else sample
        for index, sample in enumerate(voc.samples)
    ]
    return Dataset(COCO_CLASSES, coco.samples + partial)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--run", type=Path, default=Path("runs/base"))
    parser.add_argument("--memory", type=float, default=1.5, help="GB of features to hold; 15 holds them all")
    arguments = parser.parse_args()

    dataset = read_both(arguments.data)
    with Terminal() as terminal:
        options = {"verb": "train", "data": "coco80 + voc07", "imgsz": TRAINING_SIZE, "batch": BATCH}
        settings, run = plan_run(arguments.run, options | {"resume": True, "watcher": terminal})
        model = run.device.place(starting_model(None, "scratch", dataset.classes))
        open_run(settings, run, dataset)
        recipe = CachedRecipe(model, dataset, settings, run)
        cost = sum(recipe.passes(recipe.rule.views(sample)[0].size) for sample in dataset.samples)
        recipe.nominal_seconds = VIEWS_AN_IMAGE * cost * NOMINAL_PASS_SECONDS / ENCODING.work
        recipe.cache.memory_left = int(arguments.memory * 1e9)
        batches = recipe.start(recipe.dataset.labelled)
        model = Loop(Supervised(model, batches), Schedule(5e-3, STEPS), run).fit()
        model.card = model.card.but(input=replace(model.card.input, size=PREDICTION_SIZE))
    lineage = [{"verb": "base", "images": len(dataset.samples)}]
    model.card = model.card.but(lineage=lineage, threshold=THRESHOLD)
    save_detector(model, BASE)


if __name__ == "__main__":
    main()
