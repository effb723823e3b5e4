"""Finding the memory of a model that was saved outside its run.

The way there is noted in the user's cache and not in the model's file, which is shared and must name no path.
"""

import os
from contextlib import suppress
from pathlib import Path

from growdet.data.images import content_hash
from growdet.files import cache_folder, write_atomic
from growdet.models.locating import MEMORY_FOLDER


def _note_of(model_file: Path) -> Path:
    return cache_folder("ancestors") / content_hash(model_file)


def note(model_file: Path, ancestor: Path | None) -> None:
    if ancestor:
        with suppress(OSError):  # a read-only cache must not stop a model from being saved
            write_atomic(_note_of(model_file), os.fsencode(ancestor))


def trace(model_file: Path) -> Path | None:
    if (model_file.parent / MEMORY_FOLDER).is_dir():
        return model_file.absolute()
    if model_file.is_file() and (noted := _note_of(model_file)).is_file():
        return Path(os.fsdecode(noted.read_bytes()))
    return None
