"""The model that `train` starts from."""

import math
from collections.abc import Sequence
from pathlib import Path

from growdet.errors import ModelError
from growdet.models import catalog, published
from growdet.models.backbones.timm_model import TimmBackbone
from growdet.models.detector import Detector
from growdet.models.file import load_detector, read_tensors
from growdet.models.locating import locate

SCRATCH = "scratch"
MOBILE_START = Path(__file__).with_name("mobile.safetensors")  # a neck, and a head with one class: any object


def starting_model(name: str | None, start: str | None, classes: Sequence[str]) -> Detector:
    """`name` is --model, and `start` is --from: a model, "scratch", or None for the best pretrained start."""
    if name is not None:
        catalog.family_of(name)
    if start is None and name and name in published.SIZES.values():
        return with_classes(published.coco_model(name), classes)
    if start == SCRATCH or (start is None and name not in (None, catalog.DEFAULT)):
        is_mobile = start is None and name == catalog.MOBILE
        model = _mobile(classes) if is_mobile else catalog.build_named(name or catalog.DEFAULT, classes)
        if isinstance(model.backbone, TimmBackbone):
            model.backbone.load_pretrained()
        return model
    if start and start.lower().endswith(published.SUFFIXES):
        model = published.import_weights(Path(start))
    else:
        model = load_detector(locate(start or "base"))
    if name not in (None, model.card.architecture):
        raise ModelError(f"{start} is a {model.card.architecture}, not a {name}: leave out --model or --from")
    return with_classes(model, classes)


def _mobile(classes: Sequence[str]) -> Detector:
    """With its pretrained neck and head. Each class starts with an equal share of every object."""
    tensors, _ = read_tensors(MOBILE_START)
    width = tensors["head.class_layers.0.weight"].shape[1]
    model = catalog.build_named(catalog.MOBILE, classes, class_width=width)
    own = model.state_dict()
    for name, tensor in tensors.items():
        is_class_bias = name.startswith("head.class_layers.") and name.endswith(".bias")
        own[name].copy_(tensor - is_class_bias * math.log(len(classes)))
    model.card = model.card.after("pretrain")
    return model


def with_classes(model: Detector, classes: Sequence[str]) -> Detector:
    """Only the class layers change, and a class whose name the model knows keeps its rows of them."""
    before, model.card = model.card.classes, model.card.with_classes({name: name for name in classes})
    if hasattr(model.head, "class_layers"):
        head, old = catalog.build(model.card).head, model.head.state_dict()
        kept = [row for row, name in enumerate(classes) if name in before]
        rows = [before.index(classes[row]) for row in kept]
        for key, tensor in head.state_dict().items():
            if tensor.ndim and key.startswith(head.by_class):
                tensor.view(len(classes), -1)[kept] = old[key].cpu().reshape(len(before), -1)[rows]
            else:
                tensor.copy_(old[key])
        model.head = head.train(model.training)
    return model
