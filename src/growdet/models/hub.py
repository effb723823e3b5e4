"""Pretrained weights, from a local folder or the Hugging Face hub."""

import os
from pathlib import Path

from growdet.errors import ModelError

WEIGHTS_FOLDER = "GROWDET_WEIGHTS"


def fetch(repo: str, filename: str, remedy: str = "") -> Path:
    """The path of one file of a hub repository. The network is used only if no copy is on this machine."""
    if folder := os.environ.get(WEIGHTS_FOLDER):
        local = Path(folder, repo, filename)
        if not local.is_file():
            raise ModelError(f"{WEIGHTS_FOLDER} is set, but {local} is not there: copy it from {repo}")
        return local

    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    if isinstance(cached := try_to_load_from_cache(repo, filename), str):
        return Path(cached)
    try:
        return Path(hf_hub_download(repo, filename))
    except Exception as error:  # the client's error types differ between its versions and transports
        raise ModelError(
            f"cannot download {filename} from huggingface.co/{repo} ({type(error).__name__}): check the "
            f"connection, or put the file at DIR/{repo}/{filename} and set {WEIGHTS_FOLDER}=DIR{remedy}"
        ) from error
