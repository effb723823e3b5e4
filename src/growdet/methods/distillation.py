"""Distillation: another model's detections become soft labels, on labelled and unlabelled images alike."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from growdet.data.dataset import Dataset, Sample
from growdet.errors import DataError
from growdet.inference import predictor
from growdet.inference.engines import Engine
from growdet.methods import pseudo
from growdet.methods.memory import Memory
from growdet.models.card import MAX_DETECTIONS
from growdet.structures import Boxes, Target
from growdet.training.plan import TEACHER_LABELLING
from growdet.training.run import CHECKPOINTS, Run

MOST_POOL = 20_000


def taught_by(teacher: Engine, dataset: Dataset, pool: Sequence[Sample], memory: Memory, run: Run) -> Dataset:
    """`dataset`, numbered by the teacher's classes first, with the teacher's labels and as much pool as fits.

    The teacher's `memory` gives labelled images of the classes that `dataset` does not show.
    """
    threshold, taught = teacher.card.threshold, range(len(teacher.card.classes))
    # The pool goes first, since a labelled image is of use even if there is no time for it.
    samples = [*pool, *dataset.labelled]

    def label() -> list[list[list[float]] | None]:
        budget = run.plan.budget(TEACHER_LABELLING)
        tables: list[list[list[float]] | None] = [None] * len(samples)
        for position, sample in enumerate(samples):
            run.advance("asking the teacher", position / len(samples))
            if budget.spent:
                break
            try:
                image = predictor.prepare(sample.path, teacher.card.input)
            except DataError as error:
                run.warn(f"skipped: {error}")
                continue
            found = predictor.run(teacher, image, pseudo.FAINT * threshold, MAX_DETECTIONS).boxes
            tables[position] = pseudo.to_rows(pseudo.soft_labels(found, threshold)).tolist()
        return tables

    def with_labels(sample: Sample, table: list[list[float]] | None) -> Sample:
        if table is None:
            return sample
        own = sample.target or Target(Boxes.of(), known=frozenset())
        target = pseudo.filled_in(own, pseudo.from_rows(np.reshape(table, (-1, 7))))
        known = None if own.known is None else own.known.union(taught)
        complete = known is None or len(known) == len(dataset.classes)
        return replace(sample, target=target if complete else replace(target, known=known))

    tables = run.decide("teacher's labels", label, file=f"{CHECKPOINTS}/teacher.json")
    used = sum(table is not None for table in tables[: len(pool)])
    run.say(f"Teacher: {teacher.card.architecture}, which labelled {used} of {len(pool)} unlabelled images")
    absent = [name for name, count in dataset.box_counts().items() if not count]
    if remembered := memory.of(absent).samples:
        run.say(f"Memory: {len(remembered)} images of the teacher's earlier classes")
    labelled = [sample for sample in map(with_labels, samples, tables) if sample.target]
    taught_set = replace(dataset, samples=labelled + remembered)
    if unseen := [name for name, count in taught_set.box_counts().items() if not count]:
        run.warn(
            f"the teacher finds no {', '.join(unseen[:10])} in these photos, so the student cannot learn it"
        )
    return taught_set
