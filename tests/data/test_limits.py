"""Files that are too large, too deep or malformed are refused in one line."""

import os
import zipfile

import pytest
from label_files import ROW, coco, image, put, yolo

from growdet.data.reading import read_dataset
from growdet.errors import DataError

ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(10))
ENTITIES = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(10))


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GROWDET_CACHE", str(tmp_path / "cache"))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.yaml", ALIASES + "train: .\nnames: *a10", "where text belongs"),
        ("a.yaml", ALIASES + "train: *a10", "where text belongs"),
        ("a.yaml", "a: &a x\nnames: [" + "*a," * 200 + "]", "100 aliases"),
        ("a.yaml", "names: " + "[" * 5000, "100 deep"),
        ("a.json", "[" * 100_000, "nested too deeply"),
        ("a.xml", "<annotations>" + "<a>" * 5000, "100 deep"),
        ("a.xml", f'<!DOCTYPE a [<!ENTITY e0 "x">{ENTITIES}]><annotations>&e10;</annotations>', "entities"),
        ("a.json", [], "not COCO"),
        ("a.json", coco(boxes=[(7, [1, 1, 2, 2])]), "unlisted category_id 7"),
        ("a.json", coco(boxes=[(1, [10**400, 1, 2, 2])]), "annotation 1"),
        ("a.zip", "not a zip", "cannot unpack"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_refusals(tmp_path, name, content, message):
    image(tmp_path / "a.jpg")
    with pytest.raises(DataError, match=message):
        read_dataset(put(tmp_path / name, content))


@pytest.mark.parametrize(("name", "limit"), [("labels/a.txt", 16), ("data.yaml", 1)])
def test_a_file_past_its_limit_is_not_read(tmp_path, name, limit):
    data = yolo(tmp_path)
    os.truncate(tmp_path / name, limit * 2**20 + 1)
    with pytest.raises(DataError, match=f"limit of {limit} MiB"):
        read_dataset(data)


@pytest.mark.parametrize("name", ["../../../escaped.txt", "a\\..\\..\\..\\..\\escaped.txt", "{}/escaped.txt"])
def test_a_zip_stays_in_its_folder(tmp_path, name):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr(name.format(tmp_path), ROW)
    with pytest.raises(DataError, match="leads out"):
        read_dataset(tmp_path / "a.zip")
    assert not list(tmp_path.rglob("*escaped*"))


def test_a_zip_that_swells_is_refused_before_unpacking(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.txt", ROW)
        archive.getinfo("a.txt").file_size = 2**30
    with pytest.raises(DataError, match="unpacks to 1,024 MiB"):
        read_dataset(tmp_path / "a.zip")
    assert not list(tmp_path.rglob("a.txt"))


def test_a_damaged_unpacked_copy_is_made_again(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.write(image(tmp_path / "a.jpg"), "a.jpg"), archive.writestr("a.txt", ROW)
    label = read_dataset(tmp_path / "a.zip").samples[0].path.with_suffix(".txt")
    for damage in ("", "1" + ROW[1:]):
        put(label, damage)
        assert read_dataset(tmp_path / "a.zip").box_counts() == {"0": 1}
