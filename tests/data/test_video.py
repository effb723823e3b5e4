import shutil
import threading
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image
from video_files import (
    certificate,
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
from growdet.data.video import is_video, read_frames, write_video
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


@pytest.mark.skipif(not shutil.which("openssl"), reason="it makes the certificate")
@pytest.mark.parametrize(("scheme", "talk"), [("https", mjpeg_over_http), ("rtsps", h264_over_rtsp)])
def test_a_secure_stream_is_read_only_if_its_certificate_is_trusted(tmp_path, monkeypatch, scheme, talk):
    def first_frame(context, host="127.0.0.1"):
        with serving(talk, [numbered(2)] * 40, tls=context) as address:
            source = live_source(f"{scheme}://{address.replace('127.0.0.1', host)}/cam")
            return number_of(next(read_live(source, 1, 0, Notes())).image)

    public, context = certificate(tmp_path)
    with pytest.raises(DataError, match="SSL_CERT_FILE"):
        first_frame(context)
    monkeypatch.setenv("SSL_CERT_FILE", str(public))
    assert first_frame(context) == 2
    with pytest.raises(DataError, match="certificate"):
        first_frame(context, "localhost")


@pytest.mark.parametrize(
    ("name", "format", "codec"),
    [
        ("a.h264", "h264", "h264"),
        ("a.mjpeg", "mjpeg", "mjpeg"),
        ("a.m2ts", "mpegts", "h264"),
        ("a.y4m", "yuv4mpegpipe", "rawvideo"),
        ("recording", "mp4", "h264"),
    ],
)
def test_ffmpeg_decides_what_is_a_video(tmp_path, name, format, codec):
    path, notes = video(tmp_path / name, FRAMES, codec=codec, format=format), Notes()
    frames = list(read_frames(path, watcher=notes))
    assert is_video(path) and [number_of(frame.image) for frame in frames] == list(range(10)) and not notes
    assert 0.25 < frames[-1].seconds < 0.4


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".webm", ".avi"])
def test_a_variable_rate_keeps_its_length(tmp_path, suffix):
    times = [*np.arange(0, 1, 1 / 60), *np.arange(1, 2.01, 1 / 10)]
    write_video(
        [(Image.new("RGB", (64, 64)), at) for at in times], path := tmp_path / f"a{suffix}", Fraction(10)
    )
    notes = Notes()
    written = [frame.seconds for frame in read_frames(path, watcher=notes)]
    assert (
        written == pytest.approx(np.arange(21) / 10 if suffix == ".avi" else times, abs=0.002) and not notes
    )
    with av.open(str(path)) as container:
        assert container.duration / av.time_base == pytest.approx(2.1, abs=0.1)


@pytest.mark.parametrize(
    "suffix", [".mp4", ".mkv", ".webm", ".avi", ".mov", ".ts", ".mpg", ".wmv", ".flv", ".3gp"]
)
def test_a_steady_rate_and_the_shape_of_pixels_are_kept(tmp_path, suffix):
    source = list(read_frames(video(tmp_path / "source.mkv", FRAMES, rotation=90, pixel_shape=2)))
    assert (source[0].size, source[0].image.size) == ((64, 96), (64, 192))
    frames = [(frame.resized(frame.size), frame.seconds) for frame in source]
    write_video(frames, path := tmp_path / f"a{suffix}", source[0].rate, source[0].pixel_shape)
    notes = Notes()
    written = list(read_frames(path, watcher=notes))
    assert [frame.seconds for frame in written] == pytest.approx(
        np.arange(10) / 29.97, abs=0.002
    ) and not notes
    if suffix in (".mp4", ".mkv", ".mov", ".avi"):
        assert written[0].pixel_shape == Fraction(1, 2)
        assert opened(path)[0] == pytest.approx(29.97, abs=0.01)


def test_joined_recordings_run_on(tmp_path):
    (path := tmp_path / "both.ts").write_bytes(
        video(tmp_path / "a.ts", FRAMES, Fraction(10)).read_bytes() * 2
    )
    seconds = [frame.seconds for frame in read_frames(path, watcher=Notes())]
    assert seconds[-1] == pytest.approx(1.9, abs=0.15) and seconds == sorted(set(seconds))


@pytest.mark.parametrize(
    ("name", "options"), [("a.mkv", {}), ("a.avi", {}), ("a.flv", {}), ("a.mp4", {"movflags": "faststart"})]
)
def test_a_video_cut_in_half_says_so(tmp_path, name, options):
    noise = list(np.random.default_rng(0).integers(256, size=(20, 64, 96, 3), dtype=np.uint8))
    path, notes = video(tmp_path / name, noise, Fraction(10), options=options), Notes()
    assert len(list(read_frames(path, watcher=notes))) == 20 and not notes
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert 5 < len(list(read_frames(path, watcher=notes))) < 12
    assert f"{name} is cut short" in notes[-1] and "of 2.0 s" in notes[-1]


def test_sound_that_outlasts_the_picture_is_no_cut(tmp_path):
    with av.open(str(path := tmp_path / "a.mkv"), "w") as container:
        picture = container.add_stream("mpeg4", 10, width=96, height=64)
        sound = container.add_stream("pcm_s16le", 8000, layout="mono")
        for pixels in FRAMES:
            container.mux(picture.encode(av.VideoFrame.from_ndarray(pixels)))
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 24000), np.int16), layout="mono")
        silence.sample_rate, silence.pts = 8000, 0
        container.mux([*sound.encode(silence), *sound.encode(), *picture.encode()])
    notes = Notes()
    assert len(list(read_frames(path, watcher=notes))) == 10 and not notes


def test_a_thermal_video_keeps_its_content(tmp_path):
    counts = np.linspace(51241, 52181, 64 * 96).reshape(64, 96).astype(np.uint16)
    with av.open(str(path := tmp_path / "a.mkv"), "w") as container:
        stream = container.add_stream("ffv1", 10, width=96, height=64, pix_fmt="gray16le")
        container.mux([*stream.encode(av.VideoFrame.from_ndarray(counts, "gray16le")), *stream.encode()])
    assert np.ptp(next(read_frames(path)).image) == 255
