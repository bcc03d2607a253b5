"""A lock against other jobs, which the system frees if its holder is killed."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from fieldlens.core.errors import InputError
from fieldlens.core.files import make_folder


@contextmanager
def locked(lock_file: Path, subject: Path) -> Iterator[None]:
    """The lock file goes afterwards, and so do the folders made for it if they are still empty."""
    made = [folder for folder in lock_file.parents if not folder.exists()]
    make_folder(lock_file.parent)
    lock = FileLock(lock_file)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise InputError(f"{subject}: another job is writing here") from None
    try:
        yield
    finally:
        # Windows removes no open file. Elsewhere, once released it may be the next job's.
        if os.name == "nt":
            lock.release()
        with suppress(OSError):
            lock_file.unlink()
        lock.release()
        with suppress(OSError):
            for folder in made:
                folder.rmdir()
