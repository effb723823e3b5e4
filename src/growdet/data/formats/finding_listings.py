"""Finding the files in a folder that list its images with their boxes."""

from pathlib import Path

from growdet.data.formats.box_csv import BoxCsv
from growdet.data.formats.coco import is_coco
from growdet.data.formats.createml import CreateMl
from growdet.data.formats.hugging_face import HuggingFace
from growdet.data.formats.label_studio import LabelStudio
from growdet.data.formats.listing import Listing
from growdet.data.formats.ndjson import Ndjson
from growdet.data.formats.parsing import peek
from growdet.data.formats.source import split_word
from growdet.data.images import find_images
from growdet.data.walking import find_files, walk_files

LISTINGS: tuple[type[Listing], ...] = (Ndjson, HuggingFace, LabelStudio, CreateMl, BoxCsv)
_SUFFIXES = {suffix for reader in LISTINGS for suffix in reader.suffixes}
_MAX_DEPTH = 4  # folders below DATA
_SAMPLED = 50  # files of one folder, before it is taken to hold none of a format


def find_listing(folder: Path, images: Path | None) -> Listing | None:
    """Such files are often made from another format's, which then comes first if it is here too."""
    groups = [
        [Path(parent, name) for name in names]
        for parent, names in walk_files(folder, _SUFFIXES)
        if len(Path(parent).parts) - len(folder.parts) <= _MAX_DEPTH
    ]
    for reader in LISTINGS:
        own = [[file for file in group if file.suffix.lower() in reader.suffixes] for group in groups]
        likely = (group for group in own if any(map(reader.recognises, group[:_SAMPLED])))
        found = {file for group in likely for file in group if reader.recognises(file)}
        if found:
            # Another split's file of the same name is read too, so that a fault in it is reported.
            names = set(map(_without_split, found))
            files = [file for group in own for file in group if _without_split(file) in names]
            return None if _has_other_labels(folder, found) else reader(files, images)
    return None


def _without_split(file: Path) -> str:
    word = split_word(file.stem)
    return file.name.replace(word, "") if word else file.name


def _has_other_labels(folder: Path, listings: set[Path]) -> bool:
    stems = {image.stem for image in find_images(folder)}
    for file in find_files(folder, (".txt", ".xml", ".json")):
        is_sidecar = file.stem in stems
        if file.suffix.lower() != ".json":
            if is_sidecar:
                return True
        elif file not in listings and (b'"shapes"' in peek(file) if is_sidecar else is_coco(file)):
            return True
    return False
