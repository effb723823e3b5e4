"""YOLOv9 weights that others have published, in the key layouts of LibreYOLO and MultimediaTechLab/YOLO."""

import re
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from growdet.errors import ModelError
from growdet.models import catalog
from growdet.models.coco import COCO_CLASSES
from growdet.models.detector import Detector
from growdet.models.hub import fetch

SUFFIXES = ".pt", ".pth", ".ckpt"
# By the outputs of the first convolution and of the first block's entry.
SIZES = {(16, 32): "yolov9-t", (32, 64): "yolov9-s", (32, 128): "yolov9-m", (64, 128): "yolov9-c"}

LIBRE, MTL = 0, 1
# Our modules, and what each layout calls them.
MODULES = {
    "backbone.downs.0": ("backbone.conv0", "0"),
    "backbone.downs.1": ("backbone.conv1", "1"),
    **{f"backbone.downs.{n}": (f"backbone.down{n}", str(2 * n - 1)) for n in (2, 3, 4)},
    **{f"backbone.blocks.{n}": (f"backbone.elan{n}", str(2 * n)) for n in (1, 2, 3, 4)},
    "neck.top_down.coarse": ("backbone.spp", "9"),
    "neck.top_down.middle": ("neck.elan_up1", "12"),
    "neck.top_down.fine": ("neck.elan_up2", "15"),
    "neck.to_middle": ("neck.down1", "16"),
    "neck.middle": ("neck.elan_down1", "18"),
    "neck.to_coarse": ("neck.down2", "19"),
    "neck.coarse": ("neck.elan_down2", "21"),
    **{
        f"head.{tower}_{part}.{n}": (f"head.{libre}.{n}{last}", f"22.heads.{n}.{mtl}{last}")
        for tower, libre, mtl in [("box", "cv2", "anchor_conv"), ("class", "cv3", "class_conv")]
        for part, last in [("towers", ""), ("layers", ".2")]
        for n in range(3)
    },
}
# The parts of our blocks likewise, as patterns applied in this order.
PARTS = {
    r"^conv(?=\.(conv|bn)\.)": ("cv", "conv"),
    r"^merge": ("cv5", "conv5"),
    r"entry|deep|first|strided": ("cv1", "conv1"),
    r"stage1|bypass|second|pooled": ("cv2", "conv2"),
    r"stage2|merge": ("cv3", "conv3"),
    r"exit": ("cv4", "conv4"),
    r"bottlenecks": ("m", "bottleneck"),
    r"wide": ("conv1", "conv1"),
    r"point": ("conv2", "conv2"),
}
UNUSED = re.compile(r"aux(_head)?\.|(2[3-9]|3\d)\.|head\.dfl\.|22\.heads\.\d\.anc2vec\.")  # PGI, bin values


def _their_key(key: str, layout: int) -> str:
    module = next(name for name in MODULES if key.startswith(f"{name}."))
    rest = key.removeprefix(f"{module}.")
    for pattern, names in PARTS.items():
        rest = re.sub(pattern, names[layout], rest)
    return f"{MODULES[module][layout]}.{rest}"


def _read(path: Path) -> tuple[dict[str, Tensor], Any]:
    """The file's tensors, and its class names if it has any."""
    if not path.is_file():
        raise ModelError(f"there is no weights file at {path}")
    try:
        with warnings.catch_warnings(action="ignore"):
            content = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged pickle can fail in almost any way
        raise ModelError(
            f"{path} is damaged or holds pickled objects, which are never run: give a file of tensors alone"
        ) from error
    table = content.get("model", content.get("state_dict", content)) if isinstance(content, dict) else None
    if not isinstance(table, dict):
        raise ModelError(f"{path} holds no table of tensors")
    tensors = {
        re.sub(r"^detect\.", "head.", str(key).removeprefix("model.model.")): value
        for key, value in table.items()
        if isinstance(value, Tensor)
    }
    return tensors, content.get("names")


def _class_names(names: Any, count: int) -> list[str]:
    if isinstance(names, dict):
        names = [names.get(index, names.get(str(index))) for index in range(len(names))]
    if isinstance(names, list) and len(names) == count:
        return [str(name) for name in names]
    return list(COCO_CLASSES) if count == len(COCO_CLASSES) else [f"class {index}" for index in range(count)]


def import_weights(path: Path) -> Detector:
    """Every tensor of the model must be in the file, and all else in it must be known to be unused."""
    tensors, names = _read(path)
    layout = MTL if "0.conv.weight" in tensors else LIBRE

    def misfit(reason: str) -> ModelError:
        return ModelError(f"the weights in {path} do not fit YOLOv9 t, s, m or c: {reason}")

    def outputs(layer: str) -> int:
        key = _their_key(f"{layer}.weight", layout)
        if key not in tensors or tensors[key].ndim != 4:
            raise misfit(f"it has no kernel {key}")
        return len(tensors[key])

    widths = outputs("backbone.downs.0.conv"), outputs("backbone.blocks.1.entry.conv")
    if widths not in SIZES:
        raise misfit(f"its first layers are {widths[0]} and {widths[1]} wide")
    classes = _class_names(names, outputs("head.class_layers.0"))
    model = catalog.build_named(SIZES[widths], classes, class_width=outputs("head.class_towers.0.0.conv"))
    for ours, tensor in model.state_dict().items():
        key = _their_key(ours, layout)
        if (given := tensors.pop(key, None)) is None:
            raise misfit(f"{key} is missing")
        if given.shape != tensor.shape:
            raise misfit(f"{key} has shape {tuple(given.shape)}, not {tuple(tensor.shape)}")
        if not tensor.copy_(given).isfinite().all():
            raise misfit(f"{key} is not finite")
    if extra := next((key for key in tensors if not UNUSED.match(key)), None):
        raise misfit(f"{extra} belongs to no layer")
    model.card = model.card.after("import", file=path.name, origin="unverified")
    return model.eval()


def coco_model(name: str) -> Detector:
    """LibreYOLO's MIT-labelled COCO weights for one of SIZES."""
    stem = f"LibreYOLO9{name[-1]}"
    try:
        path = fetch(f"LibreYOLO/{stem}", f"{stem}.pt")
    except ModelError as error:
        raise ModelError(f"{error}; or train without COCO weights by adding --from scratch") from error
    return import_weights(path)
