"""Images of more than 8 bits, TIFFs with bands, and image files of several frames."""

import subprocess
import sys
import warnings
import zlib

import numpy as np
import pytest
import tifffile
from PIL import Image

import growdet
from growdet.data.images import Levels, image_size, inspect_image, levels_of, read_image, to_rgb
from growdet.data.sources import is_video
from growdet.data.video import read_frames
from growdet.data.views import InputRule
from growdet.errors import DataError
from growdet.models.card import Card

RAMP = np.linspace(0, 1, 64 * 80).reshape(64, 80)
PHOTO = np.random.default_rng(0).integers(256, size=(24, 32, 3), dtype=np.uint8)


def grey(image):
    return np.asarray(image)[..., 0].astype(int)


def saved(path, values, **options):
    tifffile.imwrite(path, values, **options)
    return path


def stored(rule):
    """The rule after a trip through a model's header."""
    card = Card(architecture="grow-s", classes=[], input=rule)
    return Card.parse(card.model_dump_json(), "a model").input


@pytest.mark.parametrize(
    ("low", "high", "kind"),
    [
        (51241, 52181, "u2"),
        (7000, 7400, ">u2"),
        (0, 1.02, "f4"),
        (-25, 5, "f4"),
        (293.1, 293.2, "f8"),
        (0, 2e-7, "f4"),
        (-900, 1200, "i2"),
        (4e9, 4e9 + 999, "u4"),
        (0, 0.2, "c8"),
    ],
)
def test_any_range_gets_all_the_greys(tmp_path, low, high, kind):
    path = saved(tmp_path / "a.tif", (low + (high - low) * RAMP).astype(kind))
    assert inspect_image(path).deep
    for levels in None, levels_of([path]):
        assert np.abs(grey(read_image(path, levels=levels)) - 255 * RAMP).max() < 2


@pytest.mark.parametrize("fill", [0, 65535, -9999, np.nan, np.inf, np.finfo("f4").min])
def test_fill_and_dead_pixels_do_not_flatten_an_image(fill):
    values = (30000 + 500 * RAMP).astype("f4")
    values[:, :30], values[5, 40], values[9, 50] = fill, 100, 60000
    assert np.ptp(grey(to_rgb(values))[:, 60:]) > 120


def test_a_small_bright_object_stands_out_of_noise():
    values = np.random.default_rng(0).normal(8000, 9, (600, 800)).astype("u2")
    values[300:304, 400:404] = 9000
    assert (grey(to_rgb(values)) > 230).sum() == 16


def test_a_set_shares_one_range_which_a_model_remembers(tmp_path):
    cool, warm = (saved(tmp_path / f"{low}.tif", (low + 500 * RAMP).astype("u2")) for low in (50000, 50500))
    levels = stored(InputRule(224, "stretch", 28).with_levels(levels_of([cool, warm]))).levels
    assert levels == Levels(51000, 50000, "fixed")
    assert [grey(read_image(path, levels=levels)).max() for path in (cool, warm)] == [128, 255]
    # An image from outside of the range keeps its contrast, and is not clipped.
    assert np.ptp(grey(to_rgb((20000 + 500 * RAMP).astype("u2"), levels))) == pytest.approx(128, abs=1)
    assert np.abs(grey(to_rgb((45000 + 9000 * RAMP).astype("u2"), levels)) - 255 * RAMP).max() < 1


def test_images_far_apart_are_each_scaled_by_their_own_range(tmp_path):
    paths = [saved(tmp_path / f"{low}.tif", (low + 500 * RAMP).astype("u2")) for low in (9000, 50000)]
    levels = stored(InputRule(224, "stretch", 28).with_levels(levels_of(paths))).levels
    assert [np.ptp(grey(read_image(path, levels=levels))) for path in paths] == [255, 255]


@pytest.mark.parametrize(("white", "expected"), [("null", [0, 64, 249]), ("4095", [0, 16, 62])])
def test_a_model_of_format_1_keeps_its_rule(white, expected):
    rule = f'{{"size": 392, "fit": "stretch", "multiple": 28, "white_level": {white}, "tile": null}}'
    header = f'{{"format_version": 1, "architecture": "grow-s", "classes": [], "input": {rule}}}'
    rule = stored(Card.parse(header, "a model").input)
    levels = rule.levels
    assert len(rule.windows(3000, 300)) == 1  # it may have been trained on such strips
    assert grey(to_rgb(np.array([[0, 257, 1000]], "u2"), levels))[0].tolist() == expected
    assert grey(to_rgb(np.array([[51241, 52181]], "u2"), levels))[0].tolist() == [199, 203]


def test_base_scales_each_image_by_its_own_range_and_tiles_a_panorama():
    rule = growdet.load("base").card.input
    assert np.ptp(to_rgb((51241 + 940 * RAMP).astype("u2"), rule.levels)) == 255
    assert len(rule.windows(3000, 300)) > 1


def test_training_on_8_bits_keeps_a_range_or_else_goes_by_each_image():
    rule = InputRule(224, "stretch", 28)
    assert rule.with_levels(None).levels.scaling == "per_image"
    assert rule.with_levels(Levels(9, 5, "fixed")).with_levels(None).levels == Levels(9, 5, "fixed")


@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize("photometric", ["rgb", "minisblack"])
@pytest.mark.parametrize("bands", [3, 4, 7])
@pytest.mark.parametrize(("kind", "white"), [("u1", 255), ("u2", 4095), ("u2", 65535), ("f4", 1)])
def test_a_tiff_of_any_layout_shows_its_first_three_bands(tmp_path, planar, photometric, bands, kind, white):
    values = (np.dstack([PHOTO, *[np.full((24, 32), 20)] * (bands - 3)]) / 255 * white).astype(kind)
    path = saved(  # the fourth band of an RGB file gets marked as alpha
        tmp_path / "a.tif",
        np.moveaxis(values, 2, 0) if planar else values,
        photometric=photometric,
        planarconfig="separate" if planar else "contig",
        compression="zlib",
    )
    assert inspect_image(path) == (32, 24, 1, kind != "u1", False)
    assert np.abs(np.asarray(read_image(path), int) - PHOTO).max() <= 1


@pytest.mark.parametrize(("kind", "white"), [("u1", 255), ("u2", 65535)])
def test_true_transparency_in_a_tiff_is_white(tmp_path, kind, white):
    values = (np.dstack([PHOTO, np.full((24, 32), 255)]) / 255 * white).round().astype(kind)
    values[:5, :, 3] = 0
    pixels = np.asarray(read_image(saved(tmp_path / "a.tif", values, photometric="rgb")))
    assert (pixels[:5] == 255).all() and (pixels[5:] == PHOTO[5:]).all()


@pytest.mark.parametrize(("colour_type", "channels"), [(4, [0]), (6, [0, 1, 2])])
def test_a_deep_png_with_alpha_keeps_its_low_bytes(tmp_path, colour_type, channels):
    def chunk(kind, body):
        return len(body).to_bytes(4) + kind + body + zlib.crc32(kind + body).to_bytes(4)

    values = np.dstack([PHOTO[..., channels] / 255 * 4095, np.full((24, 32), 65535)]).round().astype(">u2")
    rows = b"".join(b"\0" + row.tobytes() for row in values)
    header = (32).to_bytes(4) + (24).to_bytes(4) + bytes([16, colour_type, 0, 0, 0])
    chunks = chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
    (path := tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + chunks)
    assert (np.asarray(read_image(path))[..., channels] == PHOTO[..., channels]).all()


def test_a_deep_tiff_is_turned_upright(tmp_path):
    path = saved(tmp_path / "a.tif", PHOTO.astype("u2") * 257, extratags=[(274, "H", 1, 6)])
    assert image_size(path) == (24, 32) and (np.asarray(read_image(path)) == np.rot90(PHOTO, -1)).all()


def test_a_damaged_tiff_is_read_or_named(tmp_path, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10**5)
    content = saved(tmp_path / "whole.tif", RAMP[:9, :9].astype("f4"), compression="zlib").read_bytes()
    rng, path = np.random.default_rng(0), tmp_path / "a.tif"
    for length in 6, 30, len(content) - 9:
        path.write_bytes(content[:length])
        with pytest.raises(DataError, match=r"a\.tif"):
            inspect_image(path)
    for _ in range(300):
        changed = np.frombuffer(content, "u1").copy()
        changed[rng.integers(len(content), size=2)] = rng.integers(256, size=2)
        path.write_bytes(changed.tobytes())
        try:
            assert inspect_image(path)[:2] == read_image(path).size
        except DataError as error:
            assert "a.tif" in str(error)


def test_lzw_without_its_decoder_names_the_extra(tmp_path):
    path = saved(tmp_path / "a.tif", RAMP.astype("f4"), compression="lzw")
    assert grey(read_image(path)).max() == 255
    code = "import sys; sys.modules['imagecodecs'] = None\n"
    code += "from growdet.data.images import read_image; read_image(sys.argv[1])"
    last = subprocess.run(
        [sys.executable, "-c", code, path], capture_output=True, text=True
    ).stderr.splitlines()[-1]
    assert "a.tif" in last and ".[tiff]" in last


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_a_large_image_gives_no_warning(tmp_path, monkeypatch, suffix):
    Image.fromarray(PHOTO).save(path := tmp_path / f"a{suffix}")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 500)
    with warnings.catch_warnings(action="error"):
        assert read_image(path).crop((0, 0, 32, 24)).size == (32, 24)


@pytest.mark.parametrize("suffix", [".gif", ".webp", ".png", ".avif", ".tif"])
def test_an_animation_or_pages_are_frames(tmp_path, suffix):
    first, *later = (Image.new("RGB", (32, 24), (shade,) * 3) for shade in (0, 100, 200))
    first.save(path := tmp_path / f"a{suffix}", save_all=True, append_images=later, duration=[100, 300, 100])
    first.save(still := tmp_path / f"still{suffix}")
    assert is_video(path) and not is_video(still)
    frames = list(read_frames(path))
    assert [grey(frame.image).mean() for frame in frames] == pytest.approx([0, 100, 200], abs=3)
    assert [frame.seconds for frame in frames] == pytest.approx(
        [0, 1, 2] if suffix == ".tif" else [0, 0.1, 0.4]
    )
    assert [frame.number for frame in read_frames(path, 2)] == [0, 2]


def test_deep_pages_follow_the_levels_and_overviews_are_no_pages(tmp_path):
    values = (5000 + 100 * RAMP).astype("u2")
    with tifffile.TiffWriter(path := tmp_path / "a.tif") as file:
        file.write(values)
        file.write(values[::2, ::2], subfiletype=1)
    assert not is_video(path)
    saved(path, values + 100, append=True)
    frames = read_frames(path, levels=Levels(5200, 5000, "fixed"))
    assert [grey(frame.image).max() for frame in frames] == pytest.approx([128, 255], abs=1)
