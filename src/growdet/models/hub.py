"""Pretrained weights, from a local folder or the Hugging Face hub."""

import hashlib
import os
import re
from pathlib import Path

from growdet.errors import ModelError

WEIGHTS_FOLDER = "GROWDET_WEIGHTS"
# The commit of each repository. Any other is read at its main branch, once.
REVISIONS = {
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "facebook/sam2.1-hiera-tiny": "de431c4043854a71d8101e17995dfe596bf101a5",
    "timm/mobilenetv4_conv_small.e2400_r224_in1k": "331fb803779522b685cf942e15f914fb6741c1eb",
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "timm/resnet50.a1_in1k": "767268603ca0cb0bfe326fa87277f19c419566ef",
}


def _matches(path: Path, sha256: str | None) -> bool:
    if sha256 is None:
        return True
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == sha256


def _published_hash(cached: Path) -> str | None:
    """The hub's cache links to a blob, which for a large file is named by its SHA-256."""
    name = cached.readlink().name if cached.is_symlink() else ""
    return name if re.fullmatch(r"[0-9a-f]{64}", name) else None


def fetch(repo: str, filename: str, remedy: str = "", *, sha256: str | None = None) -> Path:
    """The path of one file of a hub repository. The network is used only if no sound copy is on this machine."""
    if folder := os.environ.get(WEIGHTS_FOLDER):
        local = Path(folder, repo, filename)
        if not local.is_file():
            raise ModelError(f"{WEIGHTS_FOLDER} is set, but {local} is not there: copy it from {repo}")
        if not _matches(local, sha256):
            raise ModelError(f"{local} is damaged or is not the published file: copy it again from {repo}")
        return local

    from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache

    def is_sound(path: str) -> bool:
        return _matches(Path(path), sha256 or _published_hash(Path(path)))

    revision = REVISIONS.get(repo)
    cached = try_to_load_from_cache(repo, filename, revision=revision)
    if isinstance(cached, str) and is_sound(cached):
        return Path(cached)
    constants.HF_HUB_DISABLE_TELEMETRY = True  # its variable is read at import, which timm may have done
    # A longer wait, which some mirrors ask for, overflows the timer of the client's sockets.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, 24 * 3600)
    way_round = f"put the file at DIR/{repo}/{filename} and set {WEIGHTS_FOLDER}=DIR{remedy}"
    try:
        # Forced, or it would link to a damaged blob again.
        path = hf_hub_download(repo, filename, revision=revision, force_download=True)
    except Exception as error:  # the client's error types differ between its versions and transports
        raise ModelError(
            f"cannot download {filename} from huggingface.co/{repo} ({type(error.__cause__ or error).__name__}): "
            f"check the connection, or {way_round}"
        ) from error
    if not is_sound(path):
        raise ModelError(f"{filename} came damaged from huggingface.co/{repo}: try again, or {way_round}")
    return Path(path)
