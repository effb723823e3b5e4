"""Files that the page offers. Each is made first, so that a failure is a message and not a broken file."""

import re
import secrets
import shutil
import tempfile
import zipfile
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

import growdet
from growdet.api.workspace import Workspace
from growdet.data.writing import DatasetFormat
from growdet.errors import GrowdetError
from growdet.workspace.saving import Scope

_COMPRESSED = ".jpg", ".jpeg", ".png", ".webp", ".avif", ".heic"


class Order(BaseModel):
    what: Literal["model", "onnx", "labels", "report"]
    format: DatasetFormat = "coco"
    scope: Scope = "done"
    polygons: bool = False
    conf: float | None = Field(None, ge=0, le=1)


class Downloads:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.scratch = tempfile.TemporaryDirectory(prefix="growdet-")
        self.files: dict[str, Path] = {}

    def prepare(self, order: Order) -> str:
        """Returns the ticket for the file."""
        ticket = secrets.token_hex(16)
        folder = Path(self.scratch.name, ticket)
        folder.mkdir()
        self.files[ticket] = self._make(order, folder)
        return ticket

    def _make(self, order: Order, folder: Path) -> Path:
        workspace = self.workspace
        if order.what == "model":
            workspace.model(order.conf).save(path := folder / "model.safetensors")
        elif order.what == "onnx":
            growdet.export(workspace.model(order.conf), format="onnx", out=(path := folder / "model.onnx"))
        elif order.what == "labels":
            data = folder / f"labels-{order.format}"
            save = workspace.save_polygons if order.polygons else workspace.save_labels
            save(data, order.format, order.scope, order.conf)
            _pack(data, path := data.with_suffix(".zip"))
            shutil.rmtree(data)
        elif workspace.report:
            path = Path(shutil.copyfile(workspace.report, folder / "report.html"))
        else:
            raise GrowdetError("there is no report yet: press Train")
        return path


def _as_unicode(name: str) -> str:
    """A zip cannot hold a file name that is not UTF-8, so each stray byte is written as in a URL."""
    return re.sub("[\udc80-\udcff]", lambda byte: f"%{ord(byte[0]) & 0xFF:X}", name)


def _pack(folder: Path, out: Path) -> None:
    """Deflating a JPEG takes far longer than copying it, and saves almost nothing."""
    with zipfile.ZipFile(out, "w") as archive:
        for path in sorted(folder.rglob("*")):
            method = zipfile.ZIP_STORED if path.suffix.lower() in _COMPRESSED else zipfile.ZIP_DEFLATED
            archive.write(path, _as_unicode(str(path.relative_to(folder))), method)
