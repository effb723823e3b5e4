"""Finding the memory of a model.

The model's card names its memory by content. Where that lies is noted in the user's cache and not in the model's
file, which is shared and must name no path. A place is only a hint: what is there must match.
"""

import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from growdet.data.images import content_hash
from growdet.disk_cache import DiskCache
from growdet.errors import GrowdetError
from growdet.files import cache_folder
from growdet.models.locating import MEMORY_FOLDER, MODEL_FILE

if TYPE_CHECKING:
    from growdet.models.detector import Detector


def note(model_file: Path, ancestor: Path | None) -> None:
    if ancestor:
        DiskCache("ancestors").put(content_hash(model_file), os.fsencode(ancestor))


def trace(model_file: Path) -> Path | None:
    """The model file that the memory of this one lies beside, if it can be found."""
    with suppress(GrowdetError):
        likely, near = _runs(model_file.absolute())
        if likely or near:  # building the network is the slow part
            from growdet.models.file import load_detector

            model = load_detector(model_file)
            for run in likely + near if model.card.memory else likely:
                if holds_memory_of(model, run):
                    return run / MODEL_FILE
    return None


def holds_memory_of(model: Detector, run: Path) -> bool:
    from growdet.methods.memory import INDEX
    from growdet.models.file import features_digest, load_detector

    try:
        name = content_hash(run / MEMORY_FOLDER / INDEX)
        if model.card.memory:
            return model.card.memory == name
        # A model of format version 1 names no memory, so it must share its network with the run's own.
        own = load_detector(run / MODEL_FILE)
        return not own.card.memory and features_digest(own) == features_digest(model)
    except GrowdetError:
        return False


def _runs(model_file: Path) -> tuple[list[Path], list[Path]]:
    """Runs with a memory: its own folder and the noted run, then those near it, in case that one was moved."""
    digest, folder = content_hash(model_file), model_file.parent
    noted = DiskCache("ancestors").get(digest)
    with suppress(OSError):
        noted = noted or (cache_folder("ancestors") / digest).read_bytes()  # as format version 1 noted it
    likely = [folder, Path(os.fsdecode(noted)).parent] if noted else [folder]
    near = [*folder.glob(f"*/{MEMORY_FOLDER}"), *folder.glob(f"runs/*/{MEMORY_FOLDER}")]
    return [run for run in likely if (run / MEMORY_FOLDER).is_dir()], [each.parent for each in near]
