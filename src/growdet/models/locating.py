"""From MODEL, as a user names it, to a file."""

from pathlib import Path

from growdet.errors import ModelError
from growdet.files import PathLike

MODEL_FILE = "model.safetensors"  # in a run folder
BASE = Path(__file__).with_name("base.safetensors")


def locate(model: PathLike) -> Path:
    """`base`, a model file, a run folder or an export. The text "base" always means the shipped model."""
    path = BASE if model == "base" else Path(model)
    if (path / MODEL_FILE).is_file():
        return path / MODEL_FILE
    if not path.exists():
        raise ModelError(
            f"there is no model at {model}: give 'base', a model file, a run folder or an export"
        )
    if path.is_dir():
        raise ModelError(f"{path} holds no {MODEL_FILE}")
    return path
