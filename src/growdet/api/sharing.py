"""Prediction under torchrun. Results travel between the processes, so their machines need no folder to write in."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import fields
from typing import Any

import torch
import torch.distributed as dist

from growdet.errors import DataError
from growdet.inference.overlap import overlapped
from growdet.inference.prediction import Prediction
from growdet.inference.predictor import source_fields
from growdet.models.card import Card
from growdet.training.process_group import ProcessGroup as ProcessGroup

LOCAL = "picture", "classes"  # of a result's fields, those that each process has for itself


def _sent(prediction: Prediction) -> dict[str, Any]:
    return {
        each.name: getattr(prediction, each.name) for each in fields(prediction) if each.name not in LOCAL
    }


def shared(
    group: ProcessGroup,
    find: Callable[[Any], Prediction | DataError],
    images: Iterable[Any],
    threads: int,
    card: Card,
) -> Iterator[Prediction | DataError]:
    """Every process goes through the same images, predicts those that are its turn, and gets the others'."""

    def own(turn: tuple[int, Any]) -> tuple[int, Any, Prediction | DataError | None]:
        owner, image = turn[0] % group.size, turn[1]
        return owner, image, find(image) if owner == group.rank else None

    # Most turns are another's, so it looks further ahead than it would alone.
    for owner, image, outcome in overlapped(own, enumerate(images), threads, group.size):
        source = source_fields(image, card.input.levels)
        place = source["image"], source.get("frame")
        message: list[Any] = [place, _sent(outcome) if isinstance(outcome, Prediction) else outcome]
        dist.broadcast_object_list(message, owner, device=torch.device("cpu"))
        if message[0] != place:
            raise DataError(f"{source['image']} is not the same on every machine: copy it to each")
        yield (
            Prediction(picture=source["picture"], classes=card.classes, **message[1])
            if isinstance(message[1], dict)
            else message[1]
        )
    dist.barrier()
