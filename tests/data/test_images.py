import subprocess
import sys
import zlib

import numpy as np
import pytest
from label_files import image, put
from PIL import Image, ImageOps

from growdet.data.images import (
    Levels,
    content_hash,
    find_images,
    image_size,
    inspect_image,
    read_image,
    to_rgb,
)
from growdet.errors import DataError


def png(path, width, height, depth=8, data=b""):
    def chunk(kind, body):
        return len(body).to_bytes(4) + kind + body + zlib.crc32(kind + body).to_bytes(4)

    header = width.to_bytes(4) + height.to_bytes(4) + bytes([depth, 2, 0, 0, 0])
    chunks = chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(data)) + chunk(b"IEND", b"")
    return put(path, b"\x89PNG\r\n\x1a\n" + chunks)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_images_are_turned_upright_exactly_once(tmp_path, suffix, orientation):
    path = image(tmp_path / f"a{suffix}", (40, 30), orientation=orientation)
    with path.open("rb") as file:
        expected = ImageOps.exif_transpose(Image.open(file))
    upright = read_image(path)
    assert (
        upright.size
        == image_size(path)
        == inspect_image(path)[:2]
        == ((30, 40) if orientation >= 5 else (40, 30))
    )
    with path.open("rb") as file:
        from_memory = to_rgb(Image.open(file))
    assert upright.tobytes() == expected.tobytes() == from_memory.tobytes() == to_rgb(upright).tobytes()


@pytest.mark.parametrize(("at_least", "size"), [((30, 40), (38, 50)), ((75, 101), (150, 200))])
def test_a_small_decode_is_never_below_the_size_asked(tmp_path, at_least, size):
    assert read_image(image(tmp_path / "a.jpg", (400, 300), orientation=6), at_least=at_least).size == size


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_16_bits_are_scaled(tmp_path, suffix):
    Image.fromarray(np.array([[0, 32896, 65535]], np.uint16)).save(path := tmp_path / f"a{suffix}")
    assert np.asarray(read_image(path))[0].tolist() == [[0] * 3, [128] * 3, [255] * 3]
    assert read_image(path, levels=Levels(4095)).getpixel((1, 0)) == (128,) * 3  # never clipped


@pytest.mark.parametrize("values", [(0, 32896, 65535), (0, 2056, 4095)])
def test_deep_colour_keeps_its_range(tmp_path, values):
    path = png(tmp_path / "a.png", 1, 1, 16, b"\0" + np.array(values, ">u2").tobytes())
    assert read_image(path).getpixel((0, 0)) == (0, 128, 255)


@pytest.mark.parametrize(
    ("mode", "colour", "suffix", "expected"),
    [
        ("L", 77, ".png", (77, 77, 77)),
        ("P", (255, 0, 0), ".png", (255, 0, 0)),
        ("CMYK", (0, 0, 0, 0), ".jpg", (255, 255, 255)),
        ("RGBA", (9, 9, 9, 0), ".png", (255, 255, 255)),
        ("LA", (9, 0), ".png", (255, 255, 255)),
        ("1", 1, ".bmp", (255, 255, 255)),
        ("F", 0.5, ".tif", (128, 128, 128)),
    ],
)
def test_every_mode_becomes_rgb(tmp_path, mode, colour, suffix, expected):
    Image.new(mode, (8, 8), colour).save(path := tmp_path / f"a{suffix}")
    assert read_image(path).getpixel((0, 0)) == expected


def test_arrays():
    assert to_rgb(np.array([[[1, 2, 3]]], np.uint8)).getpixel((0, 0)) == (1, 2, 3)
    assert to_rgb(np.array([[[0, 0.5, 1]]])).getpixel((0, 0)) == (0, 128, 255)
    assert to_rgb(np.array([[1028]], np.uint16), Levels(4095)).getpixel((0, 0)) == (64, 64, 64)
    with pytest.raises(DataError, match=r"\(3, 8, 8\)"):
        to_rgb(np.zeros((3, 8, 8), np.uint8))


@pytest.mark.parametrize("suffix", [".heic", ".HEIF"])
def test_heic_loads_upright(tmp_path, request, suffix):
    pytest.importorskip("pi_heif")
    path = put(tmp_path / f"a{suffix}", request.path.with_name("turned.heic").read_bytes())
    upright = read_image(path)  # stored 64×32 with its left half red, and tagged to turn clockwise
    assert upright.size == image_size(path) == (32, 64)
    assert upright.getpixel((16, 8))[0] > 200 > 50 > upright.getpixel((16, 56))[0]


def test_heic_without_its_decoder_names_the_file_and_the_extra(tmp_path):
    code = "import sys; sys.modules['pi_heif'] = None\n"
    code += "from growdet.data.images import Levels, read_image; read_image(sys.argv[1])"
    run = subprocess.run([sys.executable, "-c", code, put(tmp_path / "a.heic", b"x")], capture_output=True)
    last = run.stderr.decode().splitlines()[-1]
    assert "DataError" in last and "a.heic" in last and ".[heic]" in last


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize("read", [read_image, inspect_image])
def test_damaged_jpegs(tmp_path, progressive, read):
    whole = image(tmp_path / "whole.jpg", progressive=progressive)
    content = whole.read_bytes()
    for harmless in (content[:-2], content + b"trailing bytes"):
        path = put(tmp_path / "a.jpg", harmless)
        before = content_hash(path)
        assert read(path) == read(whole)
        assert content_hash(path) == before
    for broken in (content[: len(content) // 2], content[:-200], b""):
        with pytest.raises(DataError, match=r"a\.jpg"):
            read(put(tmp_path / "a.jpg", broken))


def test_a_png_named_jpg_loads(tmp_path):
    assert read_image(image(tmp_path / "a.jpg", format="PNG")).size == (100, 100)


def test_too_many_pixels_are_refused_from_the_header(tmp_path):
    with pytest.raises(DataError, match=r"a\.png has more than 178,956,970 pixels"):
        read_image(png(tmp_path / "a.png", 60_000, 60_000))


def test_finding_images(tmp_path):
    for name in ("c.PNG", "a.JPG", "x/b.Jpeg", "._a.jpg", ".cache/d.jpg", "__MACOSX/e.jpg", "notes.txt"):
        put(tmp_path / name, b"")
    (tmp_path / "x/loop").symlink_to(tmp_path)
    assert find_images(tmp_path) == [tmp_path / name for name in ("a.JPG", "c.PNG", "x/b.Jpeg")]
