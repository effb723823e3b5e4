"""Finding the image that a label file means, though it was written on another computer."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import product, takewhile
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from growdet.data.dataset import Problem
from growdet.data.formats.source import plain_name, split_role
from growdet.data.images import IMAGE_SUFFIXES, find_images
from growdet.data.walking import is_hidden

IMAGE_FOLDERS = ("images", "jpegimages", "imgs", "img")
LABEL_FOLDERS = ("labels", "annotations", "label", "xmls", "xml")
_LONGEST_TAIL = 16  # folders
# Label Studio starts an upload's name with eight hex digits and "-", and a download's with eight and "__".
_ADDED_PREFIX = re.compile(r"(\d+-)?[0-9a-f]{8}(-|__)(?=.)")


def children(folder: Path, *suffixes: str) -> list[Path]:
    """The files directly in `folder` with these suffixes or, given none, its folders."""
    try:
        with os.scandir(folder) as found:
            names = [e.name for e in found if (e.name.lower().endswith(suffixes) if suffixes else e.is_dir())]
    except OSError, ValueError:
        return []
    return [folder / name for name in sorted(names) if not is_hidden(name)]


def child(folder: Path, names: Sequence[str]) -> Path | None:
    """The first of these lower-case folder names that exists, in any case."""
    present = {path.name.lower(): path for path in children(folder)}
    return next((present[name] for name in names if name in present), None)


def portable(name: str) -> PurePosixPath:
    return PurePosixPath(name.replace("\\", "/"))


def places(name: str, roots: Sequence[Path]) -> list[Path]:
    """Where a path that may be stale could be: as written, then ever shorter tails of it under each root."""
    path = portable(name)
    parts = [part for part in path.parts if part not in ("/", "..")]
    tails = [Path(*parts[start:]) for start in range(len(parts))[-_LONGEST_TAIL:]]
    found = [root / tail for tail in (path, *tails) for root in roots]
    if path.parts[:1] == ("..",):  # Roboflow writes ../train for a train beside the file
        found.insert(0, roots[0].joinpath(*parts))
    return list(dict.fromkeys(Path(os.path.normpath(place)) for place in found))


def exists(path: Path | str) -> bool:
    """Also False for a name that no file can have."""
    return os.path.exists(path)  # noqa: PTH110


def shared_stem(label: Path | str, images: Iterable[Path]) -> Problem:
    names = " and ".join(map(str, images))
    return Problem("same_stem", str(label), f"could mean {names}", "rename or remove one", fatal=True)


def shared_image(image: Path, labels: Iterable[Path | str]) -> Problem:
    message = f"could have the labels in {' or '.join(map(str, labels))}"
    return Problem("same_stem", str(image), message, "rename or remove one", fatal=True)


def missing_image(file: Path | str, name: str, folders: Iterable[Path]) -> Problem:
    message = f"image {name} is not in {' or '.join(map(str, folders))}; skipped"
    return Problem("missing_image", str(file), message, "pass --images DIR if it lies elsewhere")


def _address_path(name: str) -> str:
    """The path in an address: `/data/local-files/?d=x/a.jpg` and `x/a.jpg?token=1` both give `x/a.jpg`."""
    return re.sub(r"^[^?]*\?d=", "", name).partition("?")[0]


def _upload_spelling(stem: str) -> str:
    """As a web server stores it: `my photo (1)` becomes `my_photo_1`."""
    return re.sub(r"[^-\w.]", "", plain_name(stem).replace(" ", "_"))


def _earlier_spellings(name: str) -> Iterator[tuple[PurePosixPath, Callable[[str], str]]]:
    """What a labelling tool may have made `name` from, nearest first, each with how to compare stems."""
    yield portable(name), str
    yield portable(name), plain_name  # macOS keeps an accent apart from its letter
    path = portable(unquote(_address_path(name)))
    yield path, plain_name
    while prefix := _ADDED_PREFIX.match(path.name):
        yield path, _upload_spelling
        path = path.parent / path.name[prefix.end() :]
        yield path, plain_name
        yield path, _upload_spelling


def _shared_tail(first: Sequence[str], second: Sequence[str]) -> int:
    return len(list(takewhile(bool, map(str.__eq__, reversed(first), reversed(second)))))


class ImageIndex:
    """The images under some folders, best folder first. In `anchors`, only an exact path counts."""

    def __init__(self, folders: Sequence[Path], anchors: Sequence[Path] = ()) -> None:
        self.folders = list(filter(exists, dict.fromkeys(folders))) or list(anchors or folders)
        self.anchors = anchors
        self._stems: dict[tuple[Path, object], dict[str, list[Path]]] = {}

    @cached_property
    def images(self) -> list[Path]:
        return find_images(self.folders[0])

    def by_stem(self, name: str) -> list[Path]:
        """Images called `name` plus a suffix. Of several, those whose folders agree best with `name`."""
        for path, spelling in _earlier_spellings(name):
            if found := self._spelt(path.parts or ("",), spelling):
                return found
        return []

    def _spelt(self, parts: Sequence[str], spelling: Callable[[str], str]) -> list[Path]:
        for folder in self.folders:
            if found := self._stems_in(folder, spelling).get(spelling(parts[-1])):
                if len(found) == 1:
                    return found
                exact = [path for path in found if path.parent == folder.joinpath(*parts[:-1])]
                fits = [_shared_tail(path.parts[:-1], parts[:-1]) for path in found]
                return exact or [path for path, fit in zip(found, fits, strict=True) if fit == max(fits)]
        return []

    def existing(self, name: str) -> list[Path]:
        """The image at exactly this path under one of the folders, if there is one."""
        spellings = [portable(name), *([PurePosixPath(name)] if "\\" in name else [])]
        for path, folder in product(spellings, (*self.folders, *self.anchors)):
            if path.suffix.lower() in IMAGE_SUFFIXES and exists(place := folder / path):
                return [Path(os.path.normpath(place)) if ".." in name else place]
        return []

    def by_name(self, name: str) -> list[Path]:
        """Images that a file name, path or URL may mean."""
        if found := self.existing(name):
            return found
        path = portable(_address_path(name.strip()))
        found = self.by_stem(str(path).removesuffix(path.suffix))
        return [image for image in found if image.suffix == path.suffix] or found or self.by_stem(name)

    def match(self, names: Iterable[str], file: Path, problems: list[Problem]) -> dict[str, Path]:
        """The image of each name that has one. No image goes to two names, unless both are its exact path."""
        found = {name: self.by_name(name) for name in names}
        claims = Counter(images[0] for images in found.values() if len(images) == 1)
        matched = {}
        for name, images in found.items():
            if len(images) > 1:
                problems.append(shared_stem(file, images))
            elif images and (claims[images[0]] == 1 or self.existing(name)):
                matched[name] = images[0]
            elif images:
                message = f"image {name} is one of several that could be {images[0]}; skipped"
                problems.append(Problem("missing_image", str(file), message, "give each image its own name"))
            else:
                problems.append(missing_image(file, name, self.folders))
        return matched

    def _stems_in(self, folder: Path, spelling: Callable[[str], str]) -> dict[str, list[Path]]:
        if (folder, spelling) not in self._stems:
            stems = self._stems[folder, spelling] = defaultdict[str, list[Path]](list)
            for image in self.images if folder == self.folders[0] else find_images(folder):
                stems[spelling(image.stem)].append(image)
        return self._stems[folder, spelling]


def split_index(labels: Path, split: str, images: Path | None) -> ImageIndex:
    """Where to look for the images that the file `labels` lists for a split. `images` is the user's choice."""
    here = labels.parent
    root = here.parent if here.name.lower() in LABEL_FOLDERS else here
    tops = [images] if images else [*filter(None, [child(root, (*IMAGE_FOLDERS, "data"))]), root]
    if not images and here.name.lower() == "data":
        tops += filter(None, [child(here.parent, IMAGE_FOLDERS)])
    role = split_role(split) or split
    own = [path for top in tops for path in children(top) if (split_role(path.name) or path.name) == role]
    return ImageIndex(sorted(own, key=lambda path: path.name != split), tops)


def image_folder_for(labels: Path) -> Path:
    """Where the images of a folder of label files usually are: labels/train has images/train."""
    if not children(labels, *IMAGE_SUFFIXES):
        for folder in (labels, labels.parent):
            if folder.name.lower() in LABEL_FOLDERS and (images := child(folder.parent, IMAGE_FOLDERS)):
                below = images / labels.relative_to(folder)
                return below if below.is_dir() else images
    return labels
