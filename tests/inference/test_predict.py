import csv
import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from video_files import mjpeg_over_http, numbered, opened, serving, video

import growdet
from growdet import disk_cache
from growdet.data.views import InputRule
from growdet.inference import predictor


def lines(text):
    return [json.loads(line) for line in text.splitlines()]


def found(result):
    return result.to_dict()["detections"]


def test_a_path_an_image_an_array_and_a_batch_agree(model, photos, tmp_path):
    path = photos / "0.png"
    (copy := tmp_path / "données 1/猫 a.png").parent.mkdir()
    pixels, expected = np.array(Image.open(shutil.copy(path, copy))), found(model.predict(path))
    assert expected and expected != found(model.predict(pixels[..., ::-1]))
    assert all(found(model.predict(each)) == expected for each in (str(copy), Image.open(path), pixels))
    for batch in (np.stack([pixels] * 2), [path, pixels], iter([pixels, path])):
        assert [found(each) for each in model.predict(batch)] == [expected] * 2


def test_a_path_under_the_home_folder_is_one_image(model, photos, monkeypatch):
    monkeypatch.setenv("HOME", str(photos))
    assert found(model.predict("~/0.png")) == found(model.predict(photos / "0.png"))


def test_a_batch_gives_what_each_image_gives_alone_however_slow_the_clock(model, photos, monkeypatch):
    paths = [photos / f"{number % 5}.png" for number in range(32)]
    alone, clock = {path: found(model.predict(path)) for path in set(paths)}, itertools.count(0, 60)
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    for name in ("time", "monotonic", "perf_counter"):
        monkeypatch.setattr(time, name, lambda: next(clock))
    assert [found(each) for each in growdet.predict(model.path, paths)] == [alone[path] for path in paths]


def test_results_stream_and_a_buffer_may_be_reused(model, scene):
    pixels, taken = np.empty((168, 224, 3), np.uint8), []

    def endless():
        for number in itertools.count():
            taken.append(number)
            pixels[:] = scene(number % 2)
            yield pixels

    first, second, third = map(found, itertools.islice(model.predict(endless()), 3))
    assert first == third != second and len(taken) < 100


def test_a_result_cut_by_the_cap_says_so_and_a_higher_cap_returns_all(yolo, photos, cli):
    _, out, error = cli("predict", yolo, photos / "0.png", "--conf", 0, "--format", "jsonl")
    assert (len(lines(out)[0]["detections"]), lines(out)[0]["capped"]) == (300, True)
    assert "raise --max-detections" in error
    whole = growdet.load(yolo).predict(photos / "0.png", conf=0, max_detections=1000)
    assert len(whole) >= 450 and not whole.capped


def test_results_convert_and_display(model, photos):
    result = model.predict(photos / "0.png")
    detections = result.to_supervision()
    assert np.array_equal(detections.xyxy, result.boxes.xyxy)
    assert list(detections["class_name"]) == [each.name for each in result]
    assert model.predict(photos / "0.png", conf=1).to_supervision().is_empty()
    assert result._repr_jpeg_().startswith(b"\xff\xd8")
    assert result.draw().tobytes() != Image.open(photos / "0.png").tobytes()


def test_a_damaged_stale_or_unwritable_cache_changes_nothing(tiny, photos, tmp_path, monkeypatch):
    def load(path):
        return growdet.load(path, engine="openvino")

    monkeypatch.setenv("GROWDET_CACHE", str(tmp_path))
    photo, path = photos / "0.png", tiny(tmp_path / "model")
    expected = found(load(path).predict(photo))
    entries = list((tmp_path / "engines").iterdir())
    assert expected and len(entries) >= 3  # its summary, its graph and what was compiled
    for entry in entries:
        content = entry.read_bytes()
        entry.write_bytes(content[: len(content) // 2] + b"damage" + content[len(content) // 2 + 6 :])
    assert found(load(path).predict(photo)) == expected
    opened_before = load(path)
    path.unlink()
    assert found(load(tiny(path, seed=1)).predict(photo)) != expected
    monkeypatch.setenv("GROWDET_CACHE", str(photo))  # no folder can be made in a file
    assert found(opened_before.predict(photo)) == expected


def test_the_cache_drops_what_was_used_least_recently(tmp_path, monkeypatch):
    monkeypatch.setenv("GROWDET_CACHE", str(tmp_path))
    monkeypatch.setitem(disk_cache.SECTIONS, "engines", disk_cache.Section(330, ""))
    for key in "abcd":
        time.sleep(0.02)
        disk_cache.DiskCache("engines").get("a")
        time.sleep(0.02)
        disk_cache.DiskCache("engines").put(key, bytes(100))
    assert [key for key in "abcd" if disk_cache.DiskCache("engines").get(key)] == ["a", "c", "d"]


@pytest.mark.parametrize(
    ("missing", "engine"),
    [
        ([], "OpenVINO"),
        pytest.param(["openvino"], "ONNX Runtime", marks=pytest.mark.onnxruntime),
        (["onnx"], "PyTorch"),
    ],
)
def test_the_fastest_installed_engine_is_chosen(yolo, monkeypatch, missing, engine):
    for name in missing:
        monkeypatch.setitem(sys.modules, name, None)
    assert str(growdet.load(yolo, device="cpu").engine).startswith(engine)


def test_damaged_files_are_skipped_and_named(yolo, photos, tmp_path, cli):
    shutil.copy(photos / "0.png", tmp_path / "c.png")
    (tmp_path / "a.png").write_bytes((photos / "0.png").read_bytes()[:999])
    (tmp_path / "b.mp4").touch()
    code, out, error = cli("predict", yolo, tmp_path, "--format", "jsonl")
    assert (code, [Path(line["image"]).name for line in lines(out)]) == (0, ["c.png"])
    assert "a.png" in error and "b.mp4" in error
    for sources in (["a.png"], ["b.mp4"], ["a.png", "b.mp4"]):
        assert (
            cli("predict", yolo, *(tmp_path / name for name in sources), "--out", tmp_path / "a.csv")[0] == 1
        )
    assert not (tmp_path / "a.csv").exists()


def test_images_of_one_stem_each_get_a_picture(yolo, photos, tmp_path, cli):
    Image.open(photos / "0.png").save(tmp_path / "0.jpg")
    assert cli("predict", yolo, photos / "0.png", tmp_path / "*.jpg", "--out", tmp_path / "found")[0] == 0
    assert sorted(path.name for path in (tmp_path / "found").glob("[!.]*")) == ["0-2.jpg", "0.jpg"]
    assert cli("predict", yolo, photos / "0.png", "--out", tmp_path / "one.png")[0] == 0
    assert Image.open(tmp_path / "one.png").size == (224, 168)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["0.png", "--out", "0.png", "--overwrite"], "could replace what is being read"),
        (["0.png", "--out", ".", "--overwrite"], "could replace what is being read"),
        (["0.png", "--out", "1.png"], "already exists"),
        ([".", "--out", "a.jpg"], "one image alone"),
        (["0.png", "--out", "a.mp4"], "one video alone"),
        (["0.png", "--format", "images"], "need a folder"),
        (["0.png", "--stride", "0"], "--stride is 0"),
        (["0.png", "--conf", "nan"], "--conf is nan"),
        (["0.png", "--tile-size", "3"], "--tile-size is 3"),
        (["0.png", "--max-detections", "-1"], "--max-detections is -1"),
        (["0.png", "--device", "tpu"], "no device 'tpu'"),
        (["nowhere"], "no image or video at nowhere"),
        (["camera:nowhere"], "cannot read camera:nowhere"),
    ],
)
def test_bad_arguments(yolo, photos, monkeypatch, cli, arguments, message):
    monkeypatch.chdir(photos)
    before = {path: path.read_bytes() for path in photos.iterdir()}
    code, _, error = cli("predict", yolo, *arguments)
    assert code == 1 and message in error and error.count("\n") == 1
    assert {path: path.read_bytes() for path in photos.iterdir()} == before


@pytest.mark.parametrize(("stride", "rate", "numbers"), [(1, 29.97, range(9)), (3, 9.99, [0, 3, 6])])
def test_a_video_is_written_at_its_rate(yolo, scene, tmp_path, cli, stride, rate, numbers):
    clip = video(tmp_path / "a.mp4", [np.array(scene())] * 9)
    assert cli("predict", yolo, clip, clip, "--stride", stride, "--out", tmp_path / "found")[0] == 0
    for name in ("a.mp4", "a-2.mp4"):
        written_rate, frames = opened(tmp_path / "found" / name)
        assert (written_rate, len(frames)) == (pytest.approx(rate, abs=0.01), len(numbers))
    rows = list(
        csv.DictReader(cli("predict", yolo, clip, "--stride", stride, "--format", "csv")[1].splitlines())
    )
    assert [int(row["frame"]) for row in rows] == list(numbers) and int(rows[0]["écrou"]) > 0
    cli("predict", yolo, clip, "--stride", stride, "--format", "voc", "--out", tmp_path / "voc")
    assert len(list((tmp_path / "voc").glob("a.mp4#*.xml"))) == len(numbers)


def test_a_rotated_video_comes_out_upright(model, tmp_path):
    stored = numbered(0, (1920, 1080))
    stored[:540, :960] = 255
    clip = video(tmp_path / "a.mp4", [stored], rotation=90)
    (result,) = model.predict(clip, conf=1)
    model.predict(clip, conf=1).save(tmp_path / "found.mp4")
    _, (frame,) = opened(tmp_path / "found.mp4")
    assert (result.width, result.height) == (frame.width, frame.height) == (
        1080,
        1920,
    ) and frame.rotation == 0
    assert np.abs(frame.to_ndarray(format="rgb24") - np.rot90(stored).astype(float)).mean() < 4


def test_a_missing_video_extra_is_named(yolo, tmp_path, monkeypatch, cli):
    (tmp_path / "a.mp4").touch()
    monkeypatch.setitem(sys.modules, "av", None)
    assert 'pip install ".[video]"' in cli("predict", yolo, tmp_path / "a.mp4")[2]


@pytest.mark.parametrize("name", ["found.jsonl", "found.mp4"])
def test_a_lost_stream_keeps_what_was_written(yolo, scene, tmp_path, cli, name):
    with serving(mjpeg_over_http, [np.array(scene())] * 20) as host:
        code, _, error = cli(
            "predict", yolo, f"http://{host}/cam", "--reconnect", 0, "--out", out := tmp_path / name
        )
    assert code == 1 and f"error: lost http://{host}/cam" in error
    assert opened(out)[1] if name.endswith("mp4") else lines(out.read_text())[0]["detections"]


def test_sigterm_keeps_what_was_written(yolo, scene, tmp_path, cli):
    def frames():
        while not any(path.stat().st_size for path in tmp_path.iterdir()):
            yield np.array(scene())
        os.kill(os.getpid(), signal.SIGTERM)

    with serving(mjpeg_over_http, frames()) as host:
        assert cli("predict", yolo, f"http://{host}/cam", "--out", tmp_path / "a.jsonl")[0] == 130
    assert lines((tmp_path / "a.jsonl").read_text())


def test_an_endless_stream_stops_at_max_frames(model, scene):
    with serving(mjpeg_over_http, itertools.repeat(np.array(scene()))) as host:
        assert len(list(model.predict(f"http://{host}/cam", max_frames=3))) == 3


@pytest.mark.torch_engine
def test_tiles_find_what_is_too_small_for_the_whole_image(trained, scene):
    model, small, large = (
        growdet.load(trained),
        scene(3, kinds=["nut", "key"]),
        Image.new("RGB", (900, 700), "grey"),
    )
    large.paste(small, (520, 400))
    expected = model.predict(small).boxes.xyxy + (520, 400) * 2

    def recall(**options):
        return (
            (growdet.structures.box_iou(expected, model.predict(large, **options).boxes.xyxy) > 0.5)
            .any(1)
            .mean()
        )

    assert recall(tile=True) >= 0.6 > recall()


def test_a_model_trained_on_tiles_needs_no_flag():
    rule = InputRule(196, "stretch", 28, tile=300)
    assert predictor.tiled(rule, False, None) == predictor.tiled(rule, True, None) == rule
    assert predictor.tiled(rule, False, 400).tile == 400


def test_tracks_follow_a_moving_scene(trained, scene, tmp_path, cli):
    wide = np.pad(scene(3, kinds=["nut", "key"]), ((0, 0), (8, 8), (0, 0)), "edge")
    clip = video(tmp_path / "a.mp4", [wide[:, shift : shift + 224].copy() for shift in range(0, 16, 3)])
    plain, tracked = (
        lines(cli("predict", trained, clip, "--format", "jsonl", *flag)[1]) for flag in ([], ["--track"])
    )
    ids = [{each["track"] for each in line["detections"]} for line in tracked]
    assert [len(each) for each in ids] == [len(line["detections"]) for line in plain]
    assert len(set.intersection(*ids)) >= 0.6 * len(ids[0]) > 0


COUNTING = """
import os, sys
from growdet.cli import main
from growdet.inference import predictor
prepare = predictor.prepare
def counting(image, rule):
    with open(f"{sys.argv[0]}.{os.environ['RANK']}", "a") as log:
        print(image if isinstance(image, os.PathLike) else image.number, file=log)
    return prepare(image, rule)
predictor.prepare = counting
sys.exit(main(sys.argv[1:]))
"""


@pytest.mark.slow
def test_two_processes_predict_every_image_once(yolo, photos, scene, tmp_path, cli):
    (script := tmp_path / "counting.py").write_text(COUNTING)
    detector = growdet.load(yolo).detector
    detector.card = detector.card.but(task="landmarks")  # whose results have the most fields
    growdet.Model(detector).save(yolo := tmp_path / "points.safetensors")
    (tmp_path / "bad.jpg").touch()
    words = [
        photos,
        tmp_path / "bad.jpg",
        video(tmp_path / "a.mp4", [np.array(scene(n)) for n in range(3)]),
        "--engine=torch",
    ]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    torchrun += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    expected = cli("predict", yolo, *words, "--format", "jsonl")[1]
    command = [*torchrun, script, "predict", yolo, *words, "--out", tmp_path / "found.jsonl"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0 and '"point"' in expected, done.stderr
    assert (tmp_path / "found.jsonl").read_text() == expected and done.stderr.count("bad.jpg") == 1
    first, second = (Path(f"{script}.{rank}").read_text().splitlines() for rank in (0, 1))
    assert (len(first), len(second), len({*first, *second})) == (5, 4, 9)
