"""Which names the class ids of a YOLO label file stand for."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import takewhile
from pathlib import Path

from growdet.data.formats.locating import children
from growdet.data.formats.parsing import FileFault, expecting, read_lines
from growdet.data.formats.source import CLASS_LIST, main_split, plain_name, split_role

NAME_FILES = (CLASS_LIST, "obj.names", "classes.names", "_darknet.labels", "labels.txt")


class ClassLists:
    """A list beside some label files belongs to them: LabelImg starts a new one for each folder."""

    def __init__(self, roots: Sequence[Path], declared: Sequence[str] = ()) -> None:
        """A list in one of `roots` covers the whole set, unless its settings have `declared` the names."""
        self.declared = list(declared)
        self._tops = [top for root in roots for top in (root, root / "labels")]
        self._by_folder: dict[Path, list[str]] = {}
        shared = self.declared or first_list(self._tops)
        splits = {} if shared else _lists_by_split(self._tops)
        first = splits[main_split(list(splits))] if splits else shared
        self.names = list(dict.fromkeys([*first, *(name for own in splits.values() for name in own)]))
        self._splits_agree = all(own == self.names[: len(own)] for own in splits.values())

    def own(self, folder: Path) -> list[str]:
        """The list that lies nearer to a folder of label files than the whole set's, if it says otherwise."""
        if folder not in self._by_folder:
            above = takewhile(self._is_part, [folder, *folder.parents[:2]])
            self._by_folder[folder] = first_list(above)
        own = self._by_folder[folder]
        if self._splits_agree and own == self.names[: len(own)]:
            return []
        # Names that the settings lack are those from before a renaming.
        return own if not self.declared or set(own) <= set(self.declared) else []

    def of(self, folder: Path) -> list[str]:
        if own := self.own(folder):
            return own
        if not self._splits_agree:
            message = "has no class list, and the lists of the other splits differ"
            raise FileFault(folder, message, f"put its {CLASS_LIST} there")
        return self.names

    def _is_part(self, folder: Path) -> bool:
        return not any(top.is_relative_to(folder) for top in self._tops)


def first_list(folders: Iterable[Path]) -> list[str]:
    files = (folder / name for folder in folders for name in NAME_FILES)
    return next((distinct_names(read_lines(file), file) for file in files if file.is_file()), [])


def _lists_by_split(tops: Sequence[Path]) -> dict[str, list[str]]:
    folders = (path for top in tops for path in children(top) if split_role(path.name))
    return {path.name: own for path in folders if (own := first_list([path, path / "labels"]))}


def settings_names(names: object, file: Path) -> list[str]:
    """From a list of names, or a mapping from ids to names."""
    if isinstance(names, dict):
        with expecting("names numbered 0, 1, 2 and so on", file):
            numbered = {int(number): name for number, name in names.items()}
            names = [numbered[number] for number in range(len(names))]
    if not isinstance(names, list):
        raise FileFault(file, "names is not a list", "write names: [cat, dog]")
    if not all(isinstance(name, str | int) for name in names):
        raise FileFault(file, "names holds a list or a mapping where text belongs", "write it plainly")
    return distinct_names(map(str, names), file)


def distinct_names(names: Iterable[str], file: Path) -> list[str]:
    counts = Counter(map(plain_name, names))
    for name, count in counts.items():
        if count > 1 or not name:
            raise FileFault(file, f"the class name '{name}' is empty or repeated", "give each its own name")
    return list(counts)
