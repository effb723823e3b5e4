"""Which split each photo of a folder is in, and so whether the model may learn from it."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import PurePosixPath
from typing import Literal

from growdet.data.formats.source import WHOLE, split_role

Role = Literal["train", "val", "test"]


class Splits:
    def __init__(self, photos: Collection[str], listed: Mapping[str, Sequence[str]]) -> None:
        """`listed` gives the photos of each split that the label files know.

        Any other photo goes by the name of a folder that it lies in, such as `valid`, or else into training.
        """
        self._splits: dict[str, list[str]] = {}
        for split, names in listed.items():
            for name in names if split != WHOLE else ():
                self._splits.setdefault(name, []).append(split)
        by_role = {split_role(split): split for split in listed}
        for name in photos:
            folder = next(filter(split_role, PurePosixPath(name).parts[:-1]), None)
            if folder and name not in self._splits:
                self._splits[name] = [by_role.get(split_role(folder), folder)]
        self.names = list(dict.fromkeys(split for splits in self._splits.values() for split in splits))
        roles = {split_role(split): split for split in self.names}
        self.training = roles.get("train") or roles.get("trainval") or roles.get(None) or "train"
        if not self.names:
            self.training = WHOLE
        self._divided = len({split for name in photos for split in self.of(name)}) > 1

    def of(self, photo: str) -> list[str]:
        return self._splits.get(photo) or [self.training]

    def role(self, photo: str) -> Role:
        """As in `growdet train`, a set's only split is for training, whatever its name."""
        roles = set(map(split_role, self.of(photo)))
        if "train" in roles or not self._divided:
            return "train"
        return "test" if "test" in roles else "val" if "val" in roles else "train"
