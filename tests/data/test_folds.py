import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from growdet.data.dataset import Sample
from growdet.data.folds import hold_out, near_copies, split_folds
from growdet.data.reading import read_dataset
from growdet.structures import Boxes, Target


def test_copies_and_neighbouring_frames_stay_together(parts, tmp_path):
    samples = read_dataset(parts).samples
    copy = replace(samples[0], path=shutil.copy(samples[0].path, tmp_path / "copy.jpg"))
    Image.fromarray(np.roll(Image.open(samples[4].path), 2, axis=1)).save(tmp_path / "next.jpg")
    frame = replace(samples[4], path=tmp_path / "next.jpg")
    groups = near_copies([*samples, copy, frame])
    assert [group for group in groups if len(group) > 1] == [[samples[0], copy], [samples[4], frame]]


@pytest.mark.parametrize("seed", range(5))
def test_folds_take_each_group_whole_and_share_each_class(more_parts, seed):
    samples = read_dataset(more_parts).samples
    groups = [samples[:2], *([sample] for sample in samples[2:])]
    folds = split_folds(groups, 3, seed)
    assert sorted(sample.path for fold in folds for sample in fold) == [sample.path for sample in samples]
    assert any(set(samples[:2]) <= set(fold) for fold in folds)
    for part in [*folds, hold_out(groups, 3, seed)]:
        rest = {label for sample in samples if sample not in part for label in sample.boxes.labels}
        assert part and rest == {0, 1, 2, 3}
    assert not split_folds(groups[:2], 3, seed)


def test_empty_photos_do_not_crowd_objects_out_of_a_held_out_set():
    targets = [Target(Boxes.of([(0, 0, 5, 5)])), Target(Boxes.of())] * 8
    groups = [[Sample(Path(f"{number}.jpg"), 9, 9, target)] for number, target in enumerate(targets)]
    for seed in range(50):
        assert sum(len(sample.boxes) for sample in hold_out(groups, 3, seed)) == 3
