"""The verbs and their flags. A flag that is not given is not passed on, so the API's defaults are the only ones."""

import argparse
from typing import Any, NoReturn

import growdet


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _coordinates(text: str) -> list[float]:
    try:
        return [float(number) for number in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"'{text}' is not numbers with commas between them") from None


def _switch(help: str) -> dict[str, Any]:
    return {"action": "store_true", "help": help}


def _number(kind: type, metavar: str, help: str) -> dict[str, Any]:
    return {"type": kind, "metavar": metavar, "help": help}


# Each is spelt and explained once, whichever verbs take it.
ARGUMENTS: dict[str, dict[str, Any]] = {
    "data": {
        "metavar": "DATA",
        "help": "labelled images: YOLO, COCO, VOC, CSV, a labelling tool's export, a folder per class, or a zip",
    },
    "model": {"metavar": "MODEL", "help": "base, a model file, a run folder or an export"},
    "sources": {
        "metavar": "SOURCE",
        "nargs": "+",
        "help": "an image, folder, glob, .txt list, video, camera number or rtsp/http address",
    },
    "classes": {"metavar": "CLASS", "nargs": "+"},
    "--out": {"metavar": "PATH", "help": "where to write"},
    "eval --out": {
        "metavar": "FILE",
        "help": "FILE.html gets a report; FILE.safetensors gets a copy of the model with --conf as its threshold",
    },
    "--overwrite": _switch("replace what growdet wrote at --out"),
    "--annotations": {
        "metavar": "FILE",
        "help": "the COCO file whose ids COCO results carry (default: the one beside the images)",
    },
    "--audit": _switch("train on parts of DATA, to find missing, wrong and loose labels in the rest"),
    "--unknown": _switch("also report objects that match no class, with a null class"),
    "distill sources": {"metavar": "SOURCE", "nargs": "*", "help": "more photos or videos, with no labels"},
    "--fps": _number(float, "N", "frames a second that the new model must do on this machine"),
    "--masks": _switch("give each box an outline, a rotated box and an area, with SAM 2.1"),
    "eval --masks": _switch("also outline what is found, and give mask AP against DATA's polygons"),
    "--points": {"metavar": "MODEL", "help": "give each box its landmarks, which this model finds"},
    "eval --points": {"metavar": "MODEL", "help": "also give the PCK of this model's landmarks, by object"},
    "--clear": _switch("delete all that is cached"),
    "--json": _switch("print JSON, and nothing else"),
    "--split": {"metavar": "NAME", "help": "the split of DATA to use"},
    "--classes": {"type": _names, "metavar": "A,B", "help": "keep only these classes"},
    "--images": {"metavar": "DIR", "help": "the images, for labels kept apart from them"},
    "--stored-frame": _switch("YOLO labels were drawn before the EXIF rotation"),
    "--device": {"help": "cpu, cuda, cuda:N or mps (default: the fastest here)"},
    "--precision": {"choices": ["float32", "bfloat16"], "help": "default: bfloat16 where it is native"},
    "--val": {"metavar": "DATA", "help": "validation data (default: DATA's own, if it has any)"},
    "--unlabeled": {
        "metavar": "SOURCE",
        "action": "append",
        "help": "images with no labels: a folder, list, video or DATA; may be given again",
    },
    "--teacher": {"metavar": "MODEL", "help": "distil this model into the new one"},
    "--memory": _number(int, "N", "images kept in the run for each class, for later learning (default: 20)"),
    "--memory-total": _number(int, "N", "images kept for all classes together, in place of --memory"),
    "--landmarks": _switch("read DATA's keypoints in place of its boxes"),
    "--nearest-mean": _switch("a classifier compares with the means of its memory"),
    "--next": _number(int, "N", "only the N images most worth labelling"),
    "folder": {"metavar": "FOLDER", "help": "photos, with or without labels"},
    "--port": _number(int, "N", "default: 8765, or a free one"),
    "--host": {"help": "listen on this address; beyond loopback, a token guards the page"},
    "--no-browser": {"dest": "browser", "action": "store_false", "help": "only print the address"},
    "ui --model": {"metavar": "MODEL", "help": "the grow-s to start from (default: base)"},
    "--model": {
        "metavar": "NAME",
        "help": "grow-s (default), yolov9-mobile|t|s|m|c|e, timm:NAME, dense-r18|r50, centernet-r18|r50 or resnet32",
    },
    "--from": {"dest": "start", "metavar": "MODEL", "help": "the model to start from, or scratch"},
    "--no-pgi": {"dest": "pgi", "action": "store_false", "help": "train YOLOv9 without its auxiliary branch"},
    "--minutes": _number(float, "M", "end the whole command in this time"),
    "--epochs": _number(int, "N", "passes over the labelled images"),
    "--imgsz": _number(int, "N", "input size in pixels"),
    "--batch": _number(int, "N", "images per step"),
    "--seed": _number(int, "N", "default: 0"),
    "--resume": _switch("go on with the run at --out"),
    "--shots": _number(int, "K", "use only so many boxes of each class"),
    "--negatives": {"metavar": "DATA", "help": "boxes that are NOT the class that they are labelled with"},
    "--conf": _number(float, "T", "least confidence (default: the model's own)"),
    "--iou": _number(
        float, "T", "boxes that overlap more are one object (default: 0.5 in a class, 0.7 between two)"
    ),
    "predict --imgsz": _number(int, "N", "input size in pixels (default: the one that it was trained at)"),
    "--max-detections": _number(int, "N", "per image (default: 300)"),
    "--engine": {"choices": ["openvino", "onnxruntime", "torch"], "help": "default: the fastest installed"},
    "--tile": _switch("look for small objects in overlapping tiles of large images"),
    "--tile-size": _number(int, "PX", "side of a tile (default: the model's input size)"),
    "--track": _switch("give each object an id that lasts from frame to frame, and count the distinct ones"),
    "--line": {
        "type": _coordinates,
        "metavar": "X1,Y1,X2,Y2",
        "help": "track objects, and count their crossings of this line",
    },
    "--zone": {
        "type": _coordinates,
        "metavar": "X1,Y1,X2,Y2,...",
        "help": "count the objects in this polygon or rectangle",
    },
    "--stride": _number(int, "N", "use every Nth frame of a video"),
    "--max-frames": _number(int, "N", "stop after N images or frames"),
    "--reconnect": _number(float, "S", "seconds to keep trying a lost stream (default: 30)"),
    "--layout": {
        "choices": ["growdet", "yolo"],
        "help": "yolo: a YOLOv9 with a fixed shape and no NMS, as YOLO tools expect (default: growdet)",
    },
    "--int8": {
        "metavar": "DATA",
        "help": "quantise to INT8, calibrated on these images; labels are optional",
    },
}

DATA = ["--split", "--classes", "--images", "--stored-frame"]
DEVICE = ["--device", "--precision"]
INFERENCE = ["--tile", "--tile-size", "--nearest-mean", "--engine", *DEVICE]
VIDEO = ["--track", "--line", "--zone", "--stride", "--max-frames", "--reconnect"]
OUT = ["--out!", "--overwrite"]  # ! marks a flag that must be given
LENGTH = ["--minutes", "--epochs", "--imgsz", "--batch"]
RUN = [
    *OUT,
    "--val",
    "--unlabeled",
    *LENGTH,
    "--memory",
    "--memory-total",
    "--seed",
    "--resume",
    *DATA,
    *DEVICE,
]

VERBS: dict[str, tuple[str, list[str]]] = {
    "demo": (
        "draw a small data set, train on it and show the result",
        ["--out", "--overwrite", "--minutes", *DEVICE],
    ),
    "train": (
        "train a detector",
        ["data", "--model", "--from", "--teacher", "--no-pgi", "--landmarks", *RUN],
    ),
    "learn": ("train in new classes or new data, and keep the old", ["model", "data", *RUN]),
    "distill": (
        "make a small, fast model from one that you taught",
        ["model", "sources", *OUT, *LENGTH, "--fps", "--seed", "--resume", *DEVICE],
    ),
    "enroll": (
        "add classes, or examples of them, with no training",
        ["model", "data", "--shots", "--negatives", "--landmarks", "--seed", *OUT, *DATA, *DEVICE],
    ),
    "forget": ("remove classes", ["model", "classes", *OUT]),
    "predict": (
        "find objects",
        [
            "model",
            "sources",
            "--conf",
            "--iou",
            "--imgsz",
            "--classes",
            "--unknown",
            "--masks",
            "--points",
            "--format",
            "--annotations",
            "--out",
            "--overwrite",
            "--max-detections",
            *VIDEO,
            *INFERENCE,
        ],
    ),
    "eval": (
        "score a model on labelled images",
        [
            "model",
            "data",
            "--conf",
            "--masks",
            "--points",
            "--out",
            "--overwrite",
            "--json",
            *DATA,
            *INFERENCE,
        ],
    ),
    "export": (
        "write a model for ONNX Runtime or OpenVINO",
        ["model", "--format", "--layout", "--int8", *OUT, *DATA],
    ),
    "label": (
        "write what a model finds as a data set",
        ["model", "sources", "--next", "--conf", "--masks", "--format", *OUT, *DEVICE],
    ),
    "ui": (
        "teach by pointing, in a web page",
        ["folder", "--model", "--port", "--host", "--no-browser", *DEVICE],
    ),
    "check": (
        "count a data set and list its problems",
        ["data", "--json", "--audit", "--minutes", *DATA, *DEVICE],
    ),
    "convert": ("write a data set in another format", ["data", "--format!", "--masks", *OUT, *DATA, *DEVICE]),
    "info": ("describe a model, or a model name", ["model", "--json"]),
    "cache": ("list what is cached, or delete it", ["--clear"]),
}
FORMATS = {
    "predict": ["jsonl", "coco", "yolo", "yolo-obb", "voc", "csv", "images", "crops"],
    "export": ["onnx", "openvino"],
    "convert": ["coco", "yolo", "yolo-obb", "voc"],
    "label": ["coco", "yolo", "yolo-obb", "voc"],
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message}; see {self.prog} --help\n")


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="growdet", description="An object detector that you teach.")
    parser.add_argument("--version", action="version", version=f"growdet {growdet.__version__}")
    verbs = parser.add_subparsers(dest="verb", required=True, metavar="VERB")
    for verb, (summary, names) in VERBS.items():
        command = verbs.add_parser(
            verb, help=summary, description=summary, argument_default=argparse.SUPPRESS
        )
        for marked in names:
            name = marked.removesuffix("!")
            key = f"{verb} {name}" if f"{verb} {name}" in ARGUMENTS else name
            details = {"choices": FORMATS[verb]} if name == "--format" else ARGUMENTS[key]
            command.add_argument(name, **details | ({"required": True} if marked != name else {}))
    return parser
