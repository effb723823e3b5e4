"""Enrolment as ONCE published it: a class's code is the mean of what the generator makes of its examples."""

import copy
from collections import defaultdict
from functools import lru_cache, partial

import torch
from torch import Tensor

from growdet.data.dataset import Dataset
from growdet.data.images import read_image
from growdet.errors import ModelError
from growdet.methods.enrolment import refuse_near_names
from growdet.methods.episodes import support_view
from growdet.models.detector import Detector
from growdet.models.device import Device
from growdet.models.resnets import code_table
from growdet.models.starting import with_classes
from growdet.progress import Progress, Watcher


@torch.no_grad()
def enrol_generated(model: Detector, supports: Dataset, device: Device, watcher: Watcher) -> Detector:
    """A copy of `model` with the classes of `supports` added, or given more examples if they were enrolled."""
    if model.generator is None:
        raise ModelError(
            "this model's training stopped before its code generator: finish it with train --resume"
        )
    known, shown = model.card.classes, {name: count for name, count in supports.box_counts().items() if count}
    refuse_near_names(known, list(shown))
    shots = dict(zip(known, code_table(model).shots.tolist(), strict=True))
    if trained := [name for name in shown if shots.get(name) == 0]:
        raise ModelError(
            f"the code of '{trained[0]}' was trained, so examples cannot join it: leave it out with --classes, "
            "or use growdet learn"
        )
    generator = device.place(copy.deepcopy(model.generator)).eval()
    read = lru_cache(maxsize=1)(partial(read_image, levels=model.card.input.levels))
    made: dict[str, list[Tensor]] = defaultdict(list)
    for position, sample in enumerate(supports.samples):
        watcher.advance(Progress("reading images", position / len(supports.samples)))
        for box, label in zip(sample.boxes.objects.xyxy, sample.boxes.objects.labels, strict=True):
            crop = support_view(sample, box, model.card.task).render(lambda piece: read(piece.sample.path))
            with device.autocast():  # one at a time, so that no rounding depends on the others
                made[supports.classes[label]].append(generator(device.images([crop]))[0].cpu())

    model = with_classes(copy.deepcopy(model), list(dict.fromkeys([*known, *shown])))
    table = code_table(model)
    for name, codes in made.items():
        row = model.card.classes.index(name)
        total = table.codes[row].double() * table.shots[row] + torch.stack(codes).double().sum(0)
        table.shots[row] += len(codes)
        table.codes[row] = total / table.shots[row]
    model.card = model.card.after("enroll", boxes=shown)
    return model
