"""The model file: safetensors, with the card as JSON in its header. Nothing in it is ever run."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from growdet.errors import ModelError
from growdet.files import write_atomic
from growdet.models import catalog
from growdet.models.card import KEY, Card
from growdet.models.detector import Detector


def checksum(tensors: Mapping[str, Tensor], metadata: Mapping[str, str] | None = None) -> str:
    digest = hashlib.sha256(repr(sorted((metadata or {}).items())).encode())
    for name in sorted(tensors):
        digest.update(name.encode())
        digest.update(tensors[name].reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def write_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: dict[str, str]) -> None:
    plain = {
        name: t.detach().cpu().clone(memory_format=torch.contiguous_format) for name, t in tensors.items()
    }
    write_atomic(path, save(plain, metadata | {"sha256": checksum(plain, metadata)}))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    try:
        with safe_open(path, "pt") as file:
            metadata = dict(file.metadata() or {})
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, OSError) as error:
        raise ModelError(
            f"{path} is damaged or is not a growdet model; pickled files are never opened"
        ) from error
    if KEY in metadata:
        Card.parse(metadata[KEY], path)  # a newer format may have another checksum, and must be called newer
    if metadata.pop("sha256", None) != checksum(tensors, metadata):
        raise ModelError(f"{path} is damaged or is not a growdet model: its checksum does not match")
    return tensors, metadata


def _current_name(name: str) -> str:
    """Version 1 had other names for the classifier's tensors."""
    return name.replace(".codebook.", ".classifier.").replace(".contrast.", ".second_whitening.")


def load_strictly(module: torch.nn.Module, tensors: Mapping[str, Tensor], source: object) -> None:
    """Fill every tensor of `module`, or name the first that does not fit."""
    try:
        module.load_state_dict({_current_name(name): tensor for name, tensor in tensors.items()})
    except RuntimeError as error:
        first = str(error).splitlines()[1].strip().split('", "')[0]
        raise ModelError(f"the weights in {source} do not fit the model: {first}") from error


def features_digest(detector: Detector) -> str:
    """Names the trained network. `enroll` and `forget` change only its classes, and so leave this as it is."""
    tensors = detector.state_dict()
    own = {
        name: t.cpu().contiguous() for name, t in tensors.items() if name.startswith(("backbone.", "neck."))
    }
    return checksum(own)


def save_detector(detector: Detector, path: Path) -> None:
    tensors = {name: t for name, t in detector.state_dict().items() if not name.startswith("auxiliary.")}
    write_tensors(path, tensors, {KEY: detector.card.model_dump_json()})


def load_detector(path: Path) -> Detector:
    tensors, metadata = read_tensors(path)
    detector = catalog.build(Card.parse(metadata.get(KEY), path))
    load_strictly(detector, tensors, path)
    return detector.eval()
