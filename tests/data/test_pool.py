import shutil

import av
import numpy as np
import pytest

from growdet.data.pool import Pool
from growdet.data.reading import read_dataset
from growdet.errors import DataError


def names(samples):
    return sorted(sample.path.name for sample in samples)


def test_data_a_folder_and_a_list_give_the_training_images_unlabelled(parts, tmp_path):
    training = read_dataset(parts).samples
    (tmp_path / "list.txt").write_text("\n".join(str(sample.path) for sample in training))
    for source in parts, parts.parent, training[0].path.parent, tmp_path / "list.txt":
        taken = Pool([source], [], []).take(99, 0, tmp_path)
        assert sorted(sample.path for sample in taken) == sorted(sample.path for sample in training)
        assert all(sample.target is None for sample in taken)


def test_copies_and_unreadable_files_are_left_out_and_counted(parts, tmp_path):
    validation, own = read_dataset(parts, purpose="eval").samples, read_dataset(parts).samples[0]
    shutil.copy(validation[0].path, tmp_path / "renamed.jpg")
    (tmp_path / "empty.jpg").touch()
    with pytest.raises(DataError, match="pool is empty"):
        Pool([tmp_path], [], validation).check()
    shutil.copy(own.path, tmp_path / "new.jpg")
    pool = Pool([tmp_path], [], validation)
    assert names(pool.take(99, 0, tmp_path)) == ["new.jpg"]
    assert (pool.copies, len(pool.faults)) == (1, 1)


def test_a_large_pool_is_sampled_by_the_seed(parts, tmp_path):
    draws = [names(Pool([parts], [], []).take(3, seed, tmp_path)) for seed in (0, 0, 1)]
    assert len(draws[0]) == 3 and draws[0] == draws[1] != draws[2]


def test_a_video_gives_one_frame_of_each_still_scene(tmp_path):
    with av.open(tmp_path / "belt.mp4", "w") as container:
        stream = container.add_stream("mpeg4", rate=10, width=96, height=96, bit_rate=10**6)
        for number in range(60):
            pixels, left = np.full((96, 96, 3), 90, np.uint8), 20 * (number // 20)
            pixels[40:50, left : left + 10] = 250
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        container.mux(stream.encode())
    taken = Pool([tmp_path / "belt.mp4"], [], []).take(99, 0, tmp_path / "frames")
    assert names(taken) == ["0.jpg", "20.jpg", "40.jpg"]
