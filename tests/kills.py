"""What a kill would leave on disk, at each moment of a job."""

import os
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest


@contextmanager
def states_of(folder, copies):
    """Copy `folder` before each move or removal of a file in it, and give the copies."""
    states = []

    def after_a_copy(change):
        def changed(path, *rest, **options):
            is_lock = os.fspath(path).endswith(".lock")
            if folder in path.parents and path.exists() and not is_lock:
                unlocked = shutil.ignore_patterns(".fieldlens.lock")  # Windows cannot read it
                states.append(shutil.copytree(folder, copies / str(len(states)), ignore=unlocked))
            return change(path, *rest, **options)

        return changed

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Path, "replace", after_a_copy(Path.replace))
        patch.setattr(Path, "unlink", after_a_copy(Path.unlink))
        yield states


def contents(folder, hidden=False):
    """Each file's bytes, by its path within the folder."""
    paths = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*")}
    return {
        name: path.read_bytes()
        for name, path in paths.items()
        if path.is_file() and (hidden or not name.startswith("."))
    }
