"""The report's pictures: a photo, and the places of the boxes and tags that the template draws over it."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from growdet.data.dataset import Sample
from growdet.data.images import read_image
from growdet.data.levels import Levels
from growdet.errors import DataError
from growdet.evaluation.audit import Suspect
from growdet.evaluation.matching import Match
from growdet.structures import Affine, Boxes, Floats, box_iou

# Lengths are in units of the frame, in which a photo is centred. Tags may use the margin around it.
FRAME, MARGIN = (560, 440), 22
TAG_HEIGHT, LETTER_WIDTH, GAP = 19, 7.4, 2
LONGEST_TAG = 36  # characters
MOST_MARKS = 400  # in one picture
SURROUNDINGS, LEAST_SHOWN = 3, 160  # of a suspect: in sides of its box, and in pixels of the photo

type Window = tuple[float, float, float, float]


@dataclass(frozen=True)
class Mark:
    kind: str  # its class in the style sheet
    box: Floats  # x1, y1, x2, y2
    text: str
    tag: Floats | None  # where the text goes, if some place beside the box covers no other


@dataclass(frozen=True)
class Picture:
    image: Image.Image
    box: Floats  # of the image in the frame
    marks: list[Mark]


def mistakes_in_words(match: Match, classes: Sequence[str]) -> list[tuple[str, int]]:
    """Each kind of mistake and how often it is made, commonest first."""
    return Counter(text for kind, _, text in _outcomes(match, classes) if kind != "hit").most_common()


def picture_of_mistakes(
    sample: Sample, match: Match, classes: Sequence[str], levels: Levels | None
) -> Picture | None:
    return _picture(sample, (0, 0, sample.width, sample.height), _outcomes(match, classes), levels)


def picture_of_suspect(
    sample: Sample, suspect: Suspect, classes: Sequence[str], levels: Levels | None
) -> Picture | None:
    """A close-up, with the labels around it."""
    own, boxes = np.array(suspect.box), sample.boxes
    better = [np.array(suspect.better_box)] if suspect.better_box else []
    corners = np.reshape([own, *better], (-1, 2))
    photo, shape = np.array([sample.width, sample.height]), np.array([4 / 3, 1])
    size = np.minimum(shape * max(*(SURROUNDINGS * np.ptp(corners, axis=0) / shape), LEAST_SHOWN), photo)
    start = (corners.mean(0) - size / 2).clip(0, photo - size)
    marks = [
        ("model", own, f"model: {suspect.name}")
        if suspect.labelled is None
        else ("doubted", own, f"label: {suspect.labelled}"),
        *(("model", box, "model") for box in better),
        *(
            ("label", box, classes[label])
            for box, label in zip(boxes.xyxy, boxes.labels, strict=True)
            if not np.array_equal(box, own)
        ),
    ]
    return _picture(sample, (*start, *(start + size)), marks, levels)


def _outcomes(match: Match, classes: Sequence[str]) -> list[tuple[str, Floats, str]]:
    def each(kind: str, boxes: Boxes, wording: str) -> list[tuple[str, Floats, str]]:
        names = (classes[label] for label in boxes.labels)
        return [(kind, box, wording + name) for box, name in zip(boxes.xyxy, names, strict=True)]

    confused = match.confusions()
    pairs = zip(confused.objects.xyxy, confused.objects.labels, confused.found.labels, strict=True)
    return [
        *(("confused", box, f"{classes[true]} called {classes[found]}") for box, true, found in pairs),
        *each("false", confused.other_found, "false "),
        *each("miss", confused.other_objects, "missed "),
        *each("hit", match.hits, ""),
    ]


def _picture(
    sample: Sample, window: Window, marks: Sequence[tuple[str, Floats, str]], levels: Levels | None
) -> Picture | None:
    """None if the file has gone since it was scored, which must not cost the whole report."""
    frame, start, size = np.array(FRAME), np.array(window[:2]), np.subtract(window[2:], window[:2])
    zoom = float(((frame - (0, 2 * MARGIN)) / size).min())
    needed = math.ceil(zoom * sample.width), math.ceil(zoom * sample.height)
    try:
        whole = read_image(sample.path, at_least=needed, levels=levels)
    except DataError:
        return None
    decoded = Affine(whole.width / sample.width, whole.height / sample.height).map_boxes(np.array(window))[0]
    width, height = np.ceil(zoom * size).astype(int).tolist()
    image = whole.resize((width, height), box=tuple(decoded.clip(0, whole.size * 2)), reducing_gap=2)

    to_frame = Affine(zoom, zoom, *((frame - zoom * size) / 2 - zoom * start))
    every = Boxes.of([box for _, box, _ in marks], np.arange(len(marks))).clipped(window)
    shown = every[(every.sizes > 0).all(1)].moved(to_frame)
    taken, placed = shown.xyxy, []
    for box, index in zip(shown.xyxy[:MOST_MARKS], shown.labels[:MOST_MARKS], strict=True):
        kind, _, text = marks[index]
        wanted = kind not in ("hit", "label") and len(text) <= LONGEST_TAG
        if (tag := _free_place(box, text, taken) if wanted else None) is not None:
            taken = np.vstack([taken, tag])
        placed.append(Mark(kind, box, text, tag))
    return Picture(image, to_frame.map_boxes(np.array(window))[0], placed)


def _free_place(box: Floats, text: str, taken: Floats) -> Floats | None:
    """For a tag that touches `box`, lies in the frame and covers nothing that is `taken`."""
    x1, y1, x2, y2 = box
    width = LETTER_WIDTH * (1 + sum(2 if ord(letter) > 0x2E7F else 1 for letter in text))  # CJK is wide
    above, below = y1 - GAP - TAG_HEIGHT, y2 + GAP
    corners = np.array(
        [
            *((np.clip(x, 0, FRAME[0] - width), y) for y in (above, below) for x in (x1, x2 - width)),
            *((x, y) for y in (y1, y2 - TAG_HEIGHT) for x in (x2 + GAP, x1 - GAP - width)),
        ]
    )
    places = np.hstack([corners, corners + np.array([width, TAG_HEIGHT])])
    inside = (places[:, :2] >= 0).all(1) & (places[:, 2:] <= FRAME).all(1)
    return next(iter(places[inside & ~box_iou(places, taken).any(1)]), None)
