"""The edits of a folder, in SQLite. A call that returns has put its change on disk."""

import json
import os
import shutil
import sqlite3
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from platformdirs import user_data_path

from growdet.data.formats.source import PAGE_FOLDER
from growdet.errors import GrowdetError
from growdet.files import atomic
from growdet.structures import Boxes
from growdet.workspace.effects import Effect
from growdet.workspace.marks import Class, Finding, Mark, Record

DATABASE = "edits.sqlite"
REMEMBERED_CHANGES = 20_000  # an older one can no longer be undone
_MIGRATIONS = [  # each leads to the next format version, from 0
    """
    CREATE TABLE classes (id INTEGER PRIMARY KEY, name TEXT, first_name TEXT, forgotten INTEGER);
    CREATE TABLE photos (name TEXT PRIMARY KEY, marks TEXT, done INTEGER, revision INTEGER);
    CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT);
    """,
    "CREATE TABLE changes (number INTEGER PRIMARY KEY, id TEXT UNIQUE, effect TEXT);",
    "CREATE TABLE findings (model TEXT, photo TEXT, finding TEXT, PRIMARY KEY (model, photo));",
]
FORMAT_VERSION = len(_MIGRATIONS)


def user_folder(name: str) -> Path:
    """For user data that cannot be kept beside the photos. GROWDET_DATA moves it."""
    return Path(os.environ.get("GROWDET_DATA") or user_data_path("growdet")) / name


def _writable(folder: Path) -> bool:
    return os.access(folder, os.W_OK) and bool(folder.stat().st_mode & 0o222)  # root passes the first test


def home_of(folder: Path, key: str) -> Path:
    """Inside the folder, so that edits move with the photos. A read-only folder's are kept with the user."""
    inside = folder / PAGE_FOLDER
    apart = user_folder("edits") / key
    if apart.exists():
        return apart
    if _writable(inside if inside.exists() else folder):
        return inside
    if inside.exists():
        with atomic(apart) as copy:
            for file in filter(Path.is_file, inside.rglob("*")):
                (copy / file.relative_to(inside)).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, copy / file.relative_to(inside))
    return apart


class Store:
    """Safe for many threads."""

    def __init__(self, folder: Path, key: str) -> None:
        self.home = home_of(folder, key)
        self.home.mkdir(parents=True, exist_ok=True)
        self.path = self.home / DATABASE
        self._lock = threading.Lock()
        self._claim = FileLock(self.home / "lock", thread_local=False)
        try:
            self._claim.acquire(blocking=False)
        except Timeout as error:
            raise GrowdetError(f"{folder} is already open: use that page, or stop its growdet ui") from error
        try:
            self._open()
        except GrowdetError:
            self._claim.release()
            raise

    def _open(self) -> None:
        try:
            self._database = sqlite3.connect(self.path, check_same_thread=False)
            self._database.execute("PRAGMA synchronous = EXTRA")
            (version,) = self._database.execute("PRAGMA user_version").fetchone()
            if steps := "".join(_MIGRATIONS[version:]):
                self._database.executescript(
                    f"BEGIN; {steps} PRAGMA user_version = {FORMAT_VERSION}; COMMIT;"
                )
        except sqlite3.Error as error:
            raise GrowdetError(f"cannot open {self.path}: {error}; move it away to start again") from error
        if version > FORMAT_VERSION:
            raise GrowdetError(
                f"{self.path} has format version {version}, and this growdet reads up to {FORMAT_VERSION}: "
                "upgrade growdet"
            )

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock, self._database:
                yield self._database
        except sqlite3.Error as error:
            raise OSError(f"cannot use {self.path}: {error}") from error

    def classes(self) -> dict[int, Class]:
        with self._transaction() as database:
            rows = database.execute("SELECT * FROM classes ORDER BY id")
            return {id: Class(id, name, first, bool(forgotten)) for id, name, first, forgotten in rows}

    def records(self) -> dict[str, Record]:
        def marks(text: str) -> tuple[Mark, ...]:
            return tuple(Mark(id, label, tuple(box), *rest) for id, label, box, *rest in json.loads(text))

        with self._transaction() as database:
            rows = database.execute("SELECT * FROM photos")
            return {name: Record(marks(text), bool(done), revision) for name, text, done, revision in rows}

    def put(
        self, classes: Sequence[Class], records: Mapping[str, Record], effects: Mapping[str, Effect]
    ) -> None:
        """All of it or none. `effects` are by the ids of the changes that had them."""
        with self._transaction() as database:
            database.executemany("REPLACE INTO classes VALUES (?, ?, ?, ?)", classes)
            for name, record in records.items():
                row = name, json.dumps(record.marks), record.done, record.revision
                database.execute("REPLACE INTO photos VALUES (?, ?, ?, ?)", row)
            for change, effect in effects.items():
                entry = change, json.dumps(vars(effect))
                number = database.execute("INSERT INTO changes VALUES (NULL, ?, ?)", entry).lastrowid
                database.execute("DELETE FROM changes WHERE number <= ? - ?", [number, REMEMBERED_CHANGES])

    def effect(self, change: str) -> Effect | None:
        with self._transaction() as database:
            row = database.execute("SELECT effect FROM changes WHERE id = ?", [change]).fetchone()
            return row and Effect(**json.loads(row[0]))

    def findings(self, model: str) -> dict[str, Finding]:
        """By photo."""
        with self._transaction() as database:
            rows = database.execute("SELECT photo, finding FROM findings WHERE model = ?", [model]).fetchall()
        parts = ((photo, json.loads(text)) for photo, text in rows)
        return {photo: Finding(Boxes.of(*boxes), classes) for photo, (*boxes, classes) in parts}

    def put_findings(self, model: str, findings: Mapping[str, Finding]) -> None:
        def text(boxes: Boxes, classes: list[int]) -> str:
            xyxy, scores = boxes.xyxy.astype(float).round(2), boxes.scores.astype(float).round(4)
            return json.dumps([xyxy.tolist(), boxes.labels.tolist(), scores.tolist(), classes])

        rows = [(model, photo, text(*finding)) for photo, finding in findings.items()]
        with self._transaction() as database:
            database.executemany("REPLACE INTO findings VALUES (?, ?, ?)", rows)

    def fact(self, name: str) -> Any:
        with self._transaction() as database:
            row = database.execute("SELECT value FROM facts WHERE name = ?", [name]).fetchone()
            return row and json.loads(row[0])

    def put_facts(self, **facts: object) -> None:
        with self._transaction() as database:
            rows = [(name, json.dumps(value)) for name, value in facts.items()]
            database.executemany("REPLACE INTO facts VALUES (?, ?)", rows)

    def close(self) -> None:
        with self._lock:
            self._database.close()
        self._claim.release()
