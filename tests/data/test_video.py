import threading
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image
from video_files import (
    file_over_http,
    h264_over_rtsp,
    mjpeg_over_http,
    number_of,
    numbered,
    opened,
    serving,
    video,
)

from growdet.data.live import live_source, read_live
from growdet.data.video import read_frames, write_video
from growdet.errors import DataError
from growdet.progress import Watcher

FRAMES = [numbered(number) for number in range(10)]


class Notes(Watcher, list):
    warn = list.append


def test_stride_keeps_the_numbers_and_times_of_the_source(tmp_path):
    frames = list(read_frames(video(tmp_path / "données 猫.mp4", FRAMES), 3))
    assert [frame.number for frame in frames] == [number_of(frame.image) for frame in frames] == [0, 3, 6, 9]
    assert frames[1].seconds == pytest.approx(0.1001)
    assert float(frames[0].rate) == pytest.approx(9.99, abs=0.001)


@pytest.mark.parametrize("rotation", [90, 180, -90])
def test_a_tagged_video_is_turned_once(tmp_path, rotation):
    stored = numbered(0)
    stored[:32, :48] = 255
    (frame,) = read_frames(video(tmp_path / "a.mp4", [stored], rotation=rotation))
    upright = np.rot90(stored, rotation // 90)
    assert frame.size == frame.image.size == upright.shape[1::-1]
    assert np.abs(np.asarray(frame.image, float) - upright).mean() < 4
    assert frame.resized((16, 24)).size == (16, 24)


@pytest.mark.parametrize(("codec", "name"), [("mjpeg", "a.avi"), ("h264", "a.mp4")])
def test_a_damaged_frame_is_skipped_and_named(tmp_path, codec, name):
    path = video(tmp_path / name, FRAMES, codec=codec)
    with av.open(str(path)) as container:
        packet = bytes(list(container.demux(video=0))[4])
    path.write_bytes(path.read_bytes().replace(packet, b"\x7f" * len(packet)))
    notes = Notes()
    numbers = [frame.number for frame in read_frames(path, watcher=notes)]
    assert (numbers, notes) == ([0, 1, 2, 3, 5, 6, 7, 8, 9], [f"skipped: frame 4 of {path} is damaged"])


@pytest.mark.parametrize("content", [b"", b"not a video" * 99])
def test_a_file_that_is_no_video_is_named(tmp_path, content):
    (path := tmp_path / "a.mp4").write_bytes(content)
    with pytest.raises(DataError, match=r"cannot read .*a\.mp4"):
        list(read_frames(path))


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".webm", ".avi"])
def test_an_interrupted_video_of_odd_size_still_plays(tmp_path, suffix):
    def frames():
        yield from ((Image.new("RGB", (65, 33), (200, 30, 90)), number / 25) for number in range(5))
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_video(frames(), path := tmp_path / f"a{suffix}", Fraction(25))
    written = list(read_frames(path))
    assert len(written) == 5 and list(tmp_path.iterdir()) == [path]
    assert written[0].image.getpixel((9, 9)) == pytest.approx((200, 30, 90), abs=4)


def test_dropped_frames_leave_the_timing_true(tmp_path):
    write_video([(Image.new("RGB", (64, 64)), at) for at in (0, 0.04, 1)], tmp_path / "a.mp4", Fraction(25))
    assert [frame.time for frame in opened(tmp_path / "a.mp4")[1]] == pytest.approx([0, 0.04, 1])


@pytest.mark.parametrize(("scheme", "talk"), [("http", mjpeg_over_http), ("rtsp", h264_over_rtsp)])
def test_a_stream_reconnects_and_is_lost_at_last(scheme, talk):
    seen, notes = [], Notes()
    first_seen = threading.Event()

    def later():
        first_seen.wait(20)
        yield from [numbered(9)] * 12

    with serving(talk, [numbered(2)] * 12, later()) as host, pytest.raises(DataError) as lost:
        for frame in read_live(live_source(f"{scheme}://me:secret@{host}/cam?key=secret"), 1, 0.6, notes):
            seen.append((frame.number, number_of(frame.image), frame.video))
            first_seen.set()
    numbers, shown, names = zip(*seen, strict=True)
    assert (shown[0], shown[-1]) == (2, 9) and list(numbers) == sorted(set(numbers))
    assert set(names) == {f"{scheme}://{host}/cam"} and f"lost {names[0]}" in str(lost.value)
    assert len(notes) == 2 and "secret" not in f"{notes}{lost.value}"


def test_a_slow_consumer_gets_the_newest_frame():
    first_seen, ended = threading.Event(), threading.Event()

    def frames():
        while not first_seen.is_set():
            yield numbered(0)
        yield from FRAMES

    class Ending(Watcher):
        def warn(self, message):
            ended.set()

    with serving(mjpeg_over_http, frames()) as host:
        reader = read_live(live_source(f"http://{host}/"), 1, 30, Ending())
        next(reader)
        first_seen.set()
        assert ended.wait(20)
        assert number_of(next(reader).image) == 9
        reader.close()


def test_a_video_file_over_http_loses_no_frame(tmp_path):
    with serving(file_over_http, video(tmp_path / "a.mkv", FRAMES).read_bytes()) as host:
        frames = read_live(live_source(f"http://{host}/a.mkv"), 1, 30, Notes())
        assert [number_of(frame.image) for frame in frames] == list(range(10))


def test_a_stream_that_never_answers_fails_at_once():
    with serving(mjpeg_over_http) as host, pytest.raises(DataError, match=f"cannot read http://{host}/cam:"):
        next(read_live(live_source(f"http://me:secret@{host}/cam"), 1, 3600, Notes()))
