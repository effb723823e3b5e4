"""A run's memory: a few herded images of each class, for `learn`. It lies beside the model file, never in it."""

import hashlib
import io
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, zip_longest
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from pydantic import BaseModel, Field, ValidationError
from torch import Tensor

from growdet.data.dataset import Sample, by_class
from growdet.data.formats.parsing import MAX_LABEL_BYTES, read_bytes
from growdet.data.images import content_hash
from growdet.data.views import InputRule, Piece, View, loader
from growdet.errors import DataError, ModelError
from growdet.files import write_atomic
from growdet.models.card import Card
from growdet.models.detector import Detector
from growdet.models.locating import MEMORY_FOLDER
from growdet.structures import Affine, Boxes, Kind, Target, box_cover
from growdet.training.plan import HERDING
from growdet.training.recipe import Recipe

INDEX, FORMAT_VERSION = "memory.json", 1
CANDIDATES = 3  # looked at for each image that is kept
SPARE_DETAIL = 1.4  # times the resolution that prediction uses, for views that zoom in


class _Picture(BaseModel):
    file: str = Field(pattern=r"^[0-9a-f]{24}\.jpg$")
    size: tuple[int, int]
    boxes: list[tuple[float, float, float, float]]
    classes: list[str]  # of each box
    kinds: list[Kind]
    known: list[str]  # the classes that are fully labelled in it


class _Index(BaseModel):
    format_version: int = FORMAT_VERSION
    pictures: list[_Picture] = []
    exemplars: dict[str, list[int]] = {}  # by class, the places of its pictures, best first


def herd(features: Tensor, count: int) -> list[int]:
    """Rows of unit `features`, in the order that keeps the mean of those taken nearest the mean of all."""
    taken: list[int] = []
    for number in range(1, min(count, len(features)) + 1):
        distances = ((features[taken].sum(0) + features) / number - features.mean(0)).norm(dim=1)
        distances[taken] = torch.inf
        taken.append(int(distances.argmin()))
    return taken


@dataclass(frozen=True)
class Memory:
    classes: list[str]
    exemplars: dict[str, list[Sample]] = field(default_factory=dict)  # by class, best first

    @property
    def samples(self) -> list[Sample]:
        return list(dict.fromkeys(chain(*self.exemplars.values())))

    def of(self, names: Sequence[str]) -> Memory:
        return replace(self, exemplars={name: self.exemplars.get(name, []) for name in names})

    @classmethod
    def read(cls, folder: Path, card: Card, classes: list[str]) -> Memory:
        """What a memory holds of the classes of `card`, numbered by `classes`, which begin with those."""
        path, forgotten = folder / INDEX, card.forgotten_since_training
        old = {name: label for label, name in enumerate(card.classes) if name not in forgotten}
        try:
            index = _Index.model_validate_json(path.read_bytes())
            if index.format_version > FORMAT_VERSION:
                raise ModelError(f"{path} has format version {index.format_version}: upgrade growdet")
            samples = [_sample(picture, path.parent, old) for picture in index.pictures]
            kept = {name: [samples[place] for place in places] for name, places in index.exemplars.items()}
        except (ValidationError, ValueError, IndexError) as error:
            raise ModelError(f"{path} is damaged: delete its folder to learn without a memory") from error
        return cls(classes, {name: samples for name, samples in kept.items() if name in old})

    def with_exemplars(self, model: Detector, recipe: Recipe, samples: Sequence[Sample]) -> Memory:
        """For each class, as many images as the run may keep: of these labelled ones, and of the earlier ones."""
        return recipe.run.group.agree(lambda: self._herded(model, recipe, samples))

    def _herded(self, model: Detector, recipe: Recipe, labelled: Sequence[Sample]) -> Memory:
        count, budget = recipe.settings.exemplars(len(self.classes)), recipe.run.plan.budget(HERDING)
        showing = by_class(s for s in labelled if not recipe.support or s.path in recipe.support.photos)
        exemplars = {}
        for label, name in enumerate(self.classes):
            samples = showing[label][:: len(showing[label]) // (CANDIDATES * count + 1) + 1]
            if 0 < count < len(samples) and not budget.spent:
                features = torch.stack([_feature(model, recipe, sample, label) for sample in samples])
                samples = [samples[row] for row in herd(features, count)]
            mixed = chain(*zip_longest(self.exemplars.get(name, []), samples))
            exemplars[name] = list(filter(None, mixed))[:count]
        return replace(self, exemplars=exemplars)

    def write(self, run_folder: Path, rule: InputRule) -> str | None:
        """Gives its name for the model's card. The index goes after its pictures, and others are removed last."""
        folder, index = run_folder / MEMORY_FOLDER, _Index()
        places: dict[Sample, int] = {}
        for sample in self.samples:
            try:
                index.pictures.append(self._store(sample, folder, rule))
                places[sample] = len(places)
            except DataError:
                continue
        index.exemplars = {
            name: [places[s] for s in each if s in places] for name, each in self.exemplars.items()
        }
        if index.pictures or (folder / INDEX).exists():
            write_atomic(folder / INDEX, index.model_dump_json() + "\n")
        listed = {picture.file for picture in index.pictures}
        for path in folder.glob("[0-9a-f]" * 24 + ".jpg"):
            if path.name not in listed:
                path.unlink()
        return content_hash(folder / INDEX) if index.pictures else None

    def _store(self, sample: Sample, folder: Path, rule: InputRule) -> _Picture:
        """No larger than the model can use. Of a tiled image, only the tile with the most objects."""
        assert sample.target is not None
        if sample.path.parent.name == MEMORY_FOLDER and (sample.path.parent / INDEX).is_file():
            # Already small, and encoding it again at every step of learning would wear it down.
            size, boxes, content = (
                (sample.width, sample.height),
                sample.boxes,
                read_bytes(sample.path, MAX_LABEL_BYTES),
            )
        else:
            size, boxes, content = _shrunk(sample, rule)
        name = f"{hashlib.sha256(content).hexdigest()[:24]}.jpg"
        write_atomic(folder / name, content, durable=False)
        known = range(len(self.classes)) if sample.target.known is None else sorted(sample.target.known)
        return _Picture(
            file=name,
            size=size,
            boxes=boxes.xyxy.astype(float).round(2).tolist(),
            classes=[self.classes[label] for label in boxes.labels],
            kinds=boxes.kinds.tolist(),
            known=[self.classes[label] for label in known],
        )


def _shrunk(sample: Sample, rule: InputRule) -> tuple[tuple[int, int], Boxes, bytes]:
    windows = rule.windows(sample.width, sample.height)
    x1, y1, x2, y2 = windows[box_cover(sample.boxes.objects.xyxy, np.array(windows)).sum(0).argmax()]
    scale = 1.0 if rule.tile else min(1.0, SPARE_DETAIL * rule.size / ((x2 - x1) * (y2 - y1)) ** 0.5)
    size = max(1, round((x2 - x1) * scale)), max(1, round((y2 - y1) * scale))
    affine, content = Affine(scale, scale, -x1 * scale, -y1 * scale), io.BytesIO()
    pixels = View(size, (Piece(sample, affine, (0, 0, *size)),)).render(loader(rule.levels))
    Image.fromarray(pixels).save(content, "JPEG", quality=92, subsampling=0)
    boxes = sample.boxes.moved(affine).clipped((0, 0, *size))
    return size, boxes[boxes.sizes.min(1) > 1], content.getvalue()


def _sample(picture: _Picture, folder: Path, number: dict[str, int]) -> Sample:
    boxes = Boxes.of(picture.boxes, [number.get(name, -1) for name in picture.classes], 1, picture.kinds)
    known = frozenset(number[name] for name in picture.known if name in number)
    return Sample(folder / picture.file, *picture.size, Target(boxes[boxes.labels >= 0], known))


def _feature(model: Detector, recipe: Recipe, sample: Sample, label: int) -> Tensor:
    """The mean unit feature at the centres of the image's boxes of one class."""

    def centres(view_number: int) -> Tensor:
        boxes = views[view_number].target().boxes.objects
        return torch.from_numpy(boxes.xyxy[boxes.labels == label]).view(-1, 2, 2).mean(1)

    views = recipe.rule.views(sample)
    number = max(range(len(views)), key=lambda each: len(centres(each)))
    features = recipe.class_map(model, views[number]).cpu()
    places = centres(number) / torch.tensor(views[number].size) * 2 - 1
    picked = F.grid_sample(features, places[None, None], padding_mode="border", align_corners=False)[0, :, 0]
    return F.normalize(F.normalize(picked, dim=0).sum(1), dim=0)
