"""Finished parts of a long job, kept until it ends, so that a stopped one resumes."""

import json
import logging
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

log = logging.getLogger(__name__)

FILE = ".progress.sqlite"
FORMAT_VERSION = 1

_JOB = "job"


class Journal:
    """Values are anything that JSON holds. Keys come from `key_of`."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def get(self, key: str) -> Any:
        row = self._database.execute("SELECT value FROM done WHERE key = ?", [key]).fetchone()
        return json.loads(row[0]) if row else None

    def put(self, key: str, value: object) -> None:
        self._database.execute("REPLACE INTO done VALUES (?, ?)", [key, json.dumps(value)])


def key_of(path: Path, *parts: object) -> str:
    """Changes with the file, whose earlier results are then not used."""
    stat = path.stat() if path.exists() else None
    version = (stat.st_size, stat.st_mtime_ns) if stat else None
    return json.dumps([str(path), version, *parts])


@contextmanager
def open_journal(folder: Path, model: object, options: object) -> Iterator[Journal]:
    """What the same model has done there with the same options, both told by their `repr`."""
    job, path = repr((FORMAT_VERSION, model, options)), folder / FILE
    try:
        with closing(sqlite3.connect(path, timeout=0, isolation_level=None)) as database:
            # The exclusive mode lets the write-ahead log work on a network drive.
            database.executescript(
                "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL;"
                "PRAGMA synchronous = OFF; CREATE TABLE IF NOT EXISTS done (key PRIMARY KEY, value)"
            )
            journal = Journal(database)
            if journal.get(_JOB) == job:
                log.info("resuming the job that stopped in %s", folder)
            else:
                database.execute("DELETE FROM done")
            journal.put(_JOB, job)
            yield journal
    except sqlite3.DatabaseError as error:
        raise OSError(f"{path}: {error}; to start afresh, delete it") from None
