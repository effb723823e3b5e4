"""From MODEL, as a user names it, to a file."""

from pathlib import Path

from growdet.errors import ModelError
from growdet.files import PathLike

MODEL_FILE, MEMORY_FOLDER = "model.safetensors", "memory"  # in a run folder
EXPORT_FILES = {"openvino": "model.xml", "onnx": "model.onnx"}  # in the folder of an export
BASE = Path(__file__).with_name("base.safetensors")


def locate(model: PathLike) -> Path:
    """`base`, a model file, a run folder or an export. The path BASE always means the shipped model."""
    path = Path(model)
    found = next(
        filter(Path.is_file, [*(path / name for name in (MODEL_FILE, *EXPORT_FILES.values())), path]), None
    )
    if model == "base":
        if found:
            raise ModelError(
                f"'base' could mean two models: give ./base for the one here, or {BASE} for growdet's"
            )
        return BASE
    if found:
        return found
    if not path.exists():
        raise ModelError(
            f"there is no model at {model}: give 'base', a model file, a run folder or an export"
        )
    if path.is_dir():
        raise ModelError(f"{path} holds no {MODEL_FILE} and no export")
    return path
