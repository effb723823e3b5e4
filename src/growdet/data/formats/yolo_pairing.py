"""Which YOLO label file belongs to which image. A pair is an image and the path of its label file."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from growdet.data.dataset import Problem
from growdet.data.formats.class_lists import NAME_FILES
from growdet.data.formats.locating import (
    IMAGE_FOLDERS,
    ImageIndex,
    children,
    exists,
    missing_image,
    shared_image,
)
from growdet.data.images import find_images
from growdet.data.walking import walk_files

_OTHER_FILES = {*NAME_FILES, "train.txt", "val.txt", "valid.txt", "test.txt"}


def label_folder(images: Path) -> Path:
    """The last "images" in the path becomes "labels", unless the labels lie beside the images."""
    parts = images.parts
    last = max((index for index, name in enumerate(parts) if name.lower() in IMAGE_FOLDERS), default=None)
    apart = (
        []
        if last is None
        else [Path(*parts[:last], name, *parts[last + 1 :]) for name in ("labels", "Labels")]
    )
    if found := next(filter(exists, [*apart, images / "labels"]), None):
        return found
    return (
        apart[0] if last is not None and last >= len(parts) - 2 and not children(images, ".txt") else images
    )


def label_files(folder: Path) -> Iterator[str]:
    """The paths of the text files that may hold labels."""
    for parent, names in walk_files(folder, [".txt"]):
        for name in names:
            if name not in _OTHER_FILES and not name.lower().startswith(("readme", "license")):
                yield f"{parent}{os.sep}{name}"


def pairs_by_folder(images: Sequence[Path]) -> list[tuple[Path, str]]:
    folders: dict[str, str] = {}
    pairs = []
    for image in images:
        folder, _, name = str(image).rpartition(os.sep)
        if folder not in folders:
            folders[folder] = str(label_folder(image.parent))
        pairs.append((image, f"{folders[folder]}{os.sep}{name.rpartition('.')[0]}.txt"))
    return pairs


def pairs_by_stem(images: Path, labels: Path) -> list[tuple[Path, str]]:
    """Pair two trees, whose folders need not agree."""
    stems = defaultdict(list)
    for label in map(Path, label_files(labels)):
        stems[label.stem].append(label)
    pairs = []
    for image in find_images(images):
        found = stems[image.stem]
        mirrored = labels / image.relative_to(images).with_suffix(".txt")
        pairs.append((image, str(found[0] if len(found) == 1 else mirrored)))
    return pairs


def with_renamed(
    pairs: list[tuple[Path, str]], labels: Path, images: Path, problems: list[Problem]
) -> list[tuple[Path, str]]:
    """Give each label file that has no image to the image that it was named after, if that has none."""
    by_image, index = dict(pairs), ImageIndex([images])
    paired = set(by_image.values())
    claims = defaultdict(list)
    for label in label_files(labels):
        if label not in paired:
            stem = Path(label).stem
            found = [image for image in index.by_stem(stem) if image.stem != stem]
            if len(found) == 1 and not exists(by_image[found[0]]):
                claims[found[0]].append(label)
            else:
                problems.append(missing_image(label, f"{stem}.*", [images]))
    for image, files in claims.items():
        by_image[image] = files[0]
        if len(files) > 1:
            problems.append(shared_image(image, files))
    return list(by_image.items())
