"""Label files with random damage are read or refused. They never give a traceback or an unusable box."""

import json
import re

import numpy as np
import pytest
from label_files import (
    BOX_CSV,
    coco,
    create_ml,
    cvat,
    hugging_face,
    image,
    label_studio,
    labelme,
    ndjson,
    put,
    region,
    voc,
    yolo,
)

import growdet
from growdet.data.reading import read_dataset

MASKED = coco(boxes=[(1, None)])
MASKED["annotations"][0] |= {
    "segmentation": {"size": [100, 100], "counts": [5, 9]},
    "attributes": {"rotation": 0},
}
FILES = {
    "yolo rows": ("labels/a.txt", "0 0.5 0.5 0.2 0.4\n1 0.1 0.1 0.3 0.1 0.2 0.4\n"),
    "yolo names": (
        "data.yaml",
        "path: .\ntrain: [images]\nnc: 2\nkpt_shape: null\nnames:\n  0: cat\n  1: dog\n",
    ),
    "coco": ("labels.json", json.dumps(coco())),
    "voc": ("a.xml", voc()),
    "cvat": ("annotations.xml", cvat()),
    "labelme": ("a.json", json.dumps(labelme())),
    "csv": ("boxes.csv", BOX_CSV),
    "hugging face": ("metadata.jsonl", hugging_face(0)),
    "label studio": ("tasks.json", json.dumps(label_studio(region(rotation=10)))),
    "create ml": ("annotations.json", json.dumps(create_ml())),
    "ndjson": ("pets.ndjson", ndjson({"boxes": [[0, 0.5, 0.5, 0.2, 0.4]]})),
    "coco mask": ("labels.json", json.dumps(MASKED)),
}
ODD = [
    "",
    "-1",
    "0",
    "1e999",
    "NaN",
    "9" * 30,
    "null",
    "true",
    "[]",
    "{}",
    "[[1]]",
    '""',
    '"\\u0000"',
    '"\\ud800"',
]
ODD += ["\0", "\n", ",", "../..", "猫", "²", "<", "&", "*a", "~", "1.5", '"' + "a" * 300 + '"']


def damaged(text, rng):
    pieces = re.findall(r'"[^"]*"|\[[^][]*\]|[\w.-]+|\s+|.' if rng.random() < 0.5 else r"[\w.-]+|\s+|.", text)
    values = [place for place, piece in enumerate(pieces) if len(piece) > 1 or piece.isalnum()]
    for place in rng.choice(values, rng.integers(1, 3)):
        pieces[place] = (
            ODD[rng.integers(len(ODD))] if rng.random() < 0.8 else pieces[rng.integers(len(pieces))]
        )
    return "".join(pieces)


def try_damage(folder, kind, seeds):
    name, text = FILES[kind]
    yolo(folder) if kind.startswith("yolo") else image(folder / "a.jpg")
    for seed in seeds:
        put(folder / name, damaged(text, np.random.default_rng(seed)))
        try:
            json.dumps(growdet.check(folder).to_dict(), allow_nan=False)
            dataset = read_dataset(folder)
        except growdet.GrowdetError:
            continue
        json.dumps(dataset.classes, ensure_ascii=False).encode()
        for sample in dataset.samples:
            boxes = sample.boxes
            assert (boxes.sizes > 0).all() and (boxes.xyxy >= 0).all() and (boxes.xyxy <= 100).all(), seed
            assert set(boxes.labels) <= set(range(len(dataset.classes))), seed


@pytest.mark.parametrize("kind", FILES)
def test_random_damage(kind, tmp_path):
    try_damage(tmp_path, kind, range(100))


def test_a_class_name_that_is_not_unicode_is_refused(tmp_path):
    with pytest.raises(growdet.GrowdetError, match="not Unicode"):
        read_dataset(yolo(tmp_path, settings='names: ["\\ud800"]'))


def test_ids_that_a_table_turned_into_floats_keep_their_split(tmp_path):
    image(tmp_path / "a.jpg")
    put(tmp_path / "annotations.json", coco(image_id=1.0) | {"growdet_splits": {"train": [1.0]}})
    assert len(read_dataset(tmp_path).samples) == 1
