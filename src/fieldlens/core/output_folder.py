"""The folder that a command writes its results to."""

import os
import shutil
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import TracebackType

from filelock import FileLock, Timeout

from fieldlens.core import journal
from fieldlens.core.errors import InputError
from fieldlens.core.files import PathLike, make_folder, walk_files, write_atomically
from fieldlens.core.manifest import GROWING, Checksum, Manifest
from fieldlens.core.manifest_migration import unlisted_files

DRAFTS, _LOCK = ".fieldlens.part", ".fieldlens.lock"


class OutputFolder:
    """Holds a folder for one job, and replaces only what the same command wrote there before.

    Leaving the `with` block without an error publishes the drafts, removes what an earlier job left
    under `replaces`, and marks the job complete, in that order. Otherwise the drafts are removed.
    Names are paths within the folder, with forward slashes. Threads may share it.
    """

    def __init__(self, path: PathLike, command: str, *, replaces: Iterable[str] = ()) -> None:
        self.path = Path(path)
        self.drafts = self.path / DRAFTS
        """Whatever is written here appears in the folder, under the same name, once published."""
        self.replaces = set(replaces)
        self._command = command
        self._written: set[str] = set()
        self._kept: set[str] = set()
        self._has_begun = self._has_journal = self._is_disowned = False
        self._guard = threading.Lock()
        self._held, self._journal = ExitStack(), ExitStack()

    def __enter__(self) -> "OutputFolder":
        with ExitStack() as held:
            held.enter_context(locked(self.path / _LOCK, self.path))
            self.manifest = Manifest(self.path, self._command)
            if not self.manifest.path.exists():
                self.manifest.adopt(unlisted_files(self.path, self._command))
            self.remove_drafts()  # those of a job that was killed
            held.callback(self.remove_drafts)
            self._held = held.pop_all()
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        with self._held:
            self._journal.__exit__(kind, error, traceback)
            if error is None and not self._is_disowned:
                self._complete()

    def claim(self, names: Iterable[str]) -> None:
        """Refuse now, before any work, if writing these files would replace someone else's."""
        names = list(names)
        for folder in {parent for name in names for parent in _parents(name)}:
            if os.path.lexists(self.path / folder) and not (self.path / folder).is_dir():
                raise self._refusal(folder, "is in the way of a folder of results")
        for name in names:
            path = self.path / name
            if not os.path.lexists(path) or self.manifest.is_unchanged(name):
                continue
            if name not in self.manifest.files:
                writer = f"`fieldlens {self._command}`"
                raise self._refusal(name, f"would be replaced, and was not written by {writer}")
            if not path.is_file() or path.stat().st_size:  # a power cut can empty a new file
                raise self._refusal(name, "would be replaced, and has been edited")

    def claim_folder(self, name: str) -> None:
        """Refuse to put results among the files of a subfolder that has none of the command's."""
        is_ours = any(one.startswith(f"{name}/") for one in self.manifest.files)
        if (self.path / name).is_file() or (not is_ours and any(self.names_in(name))):
            raise self._refusal(name, "holds files that the results could replace")

    def require_empty(self, name: str = "", complaint: str = "holds files") -> None:
        """For results that are never replaced. What a stopped job left there is removed."""
        was_stopped = not self.manifest.is_complete
        is_free = all(was_stopped and self.manifest.is_unchanged(n) for n in self.names_in(name))
        if not is_free or (self.path / name).is_file():
            raise InputError(f"{self.path / name}: {complaint}; choose a new or empty --out")
        self.remove(list(self.names_in(name)))

    def protect(self, sources: Iterable[PathLike]) -> None:
        """Refuse to take as input what an earlier job wrote here, which this one would replace."""
        top, resolved = self.path.resolve(), (Path(source).resolve() for source in sources)
        inside = {path.relative_to(top) for path in resolved if top in path.parents}
        for name in self.manifest.files if inside else ():
            if inside.intersection([Path(name), *Path(name).parents]):
                raise self._refusal(name, "is a source that the results could replace")

    def names_in(self, folder: str = "") -> Iterator[str]:
        """Those of all files under a subfolder, whoever wrote them, less hidden ones."""
        if (self.path / folder).is_dir():
            for path in walk_files(self.path / folder):
                yield path.relative_to(self.path).as_posix()

    def open_journal(self, model: object, options: object) -> journal.Journal:
        """What a stopped job with this model and these options had done. Completion removes it."""
        self._has_journal = True
        return self._journal.enter_context(journal.open_journal(self.path, model, options))

    def draft(self, name: str) -> Path:
        """Where to write a file or a folder that is to appear only once it is published."""
        path = self.drafts / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def write(self, name: str, content: bytes) -> None:
        """Write a file that appears at once, and whole."""
        self.claim([name])
        self.draft(name).write_bytes(content)
        self._record(name, Checksum.of(self.drafts / name))
        self._move_in(name)

    def in_place(self, name: str) -> Path:
        """Where to write a file that must be readable, or survive a kill, while the job goes on."""
        self.claim([name])
        make_folder((self.path / name).parent)
        self._record(name, GROWING)
        return self.path / name

    def keep(self, name: str) -> bool:
        """Take an earlier job's file as this one's. False if it is gone or changed."""
        is_there = self.manifest.is_unchanged(name)
        if is_there:
            self._kept.add(name)
        return is_there

    def remove(self, names: Iterable[str]) -> None:
        """Remove those of these files that are still as the command wrote them."""
        for name in filter(self.manifest.is_unchanged, names):
            self._begin()
            (self.path / name).unlink()
            del self.manifest.files[name]
            with suppress(OSError):  # its folders go too, up to the first that is not empty
                for parent in _parents(name):
                    (self.path / parent).rmdir()

    def publish(self, name: str = "") -> None:
        """Move a drafted file or folder into place, by default all of them."""
        names = list(self._drafted(name))
        self.claim(names)  # all or none
        for one in names:
            if (self.path / one).exists():  # a power cut must leave the old file or the new
                with (self.drafts / one).open("r+b") as file:
                    os.fsync(file.fileno())
            self._record(one, Checksum.of(self.drafts / one))
        # Only now, so that a full disk shows none of them. Indexes come after their folders.
        names.sort(key=lambda one: "/" not in one)
        for entry in dict.fromkeys(self._entry(one, name) for one in names):
            self._move_in(entry)

    def disown(self) -> None:
        """End the job with no manifest, so that no later one replaces its files."""
        self._is_disowned = True
        self.manifest.path.unlink(missing_ok=True)

    def remove_drafts(self) -> None:
        shutil.rmtree(self.drafts, ignore_errors=True)

    def _drafted(self, name: str) -> Iterator[str]:
        top = self.drafts / name
        for path in sorted(top.rglob("*")) if top.is_dir() else [top]:
            if path.is_file():
                yield path.relative_to(self.drafts).as_posix()

    def _entry(self, name: str, within: str) -> str:
        """What to move for this file: a folder that is new appears whole, in one step."""
        for folder in reversed(_parents(name)):
            if len(folder) >= len(within) and not (self.path / folder).exists():
                return folder
        return name

    def _move_in(self, name: str) -> None:
        make_folder((self.path / name).parent)
        (self.drafts / name).replace(self.path / name)

    def _record(self, name: str, checksum: Checksum) -> None:
        self._begin()
        with self._guard:
            self.manifest.add(name, checksum)
            self._written.add(name)

    def _begin(self) -> None:
        """An earlier job's results stop being complete with the first change to them."""
        with self._guard:
            if not self._has_begun:
                self.manifest.save(is_complete=False)
                self._has_begun = True

    def _complete(self) -> None:
        self.publish()
        self.remove_drafts()
        files = self.manifest.files
        earlier = files.keys() - self._written - self._kept
        self.remove(name for name in earlier if name.partition("/")[0] in self.replaces)
        for name in list(files):
            if not (self.path / name).is_file():
                del files[name]
            elif files[name][-1] == GROWING:
                self.manifest.adopt([name])
            elif name in self._written:
                del files[name][:-1]
        self.manifest.save(is_complete=True)
        if self._has_journal:
            (self.path / journal.FILE).unlink()

    def _refusal(self, name: str, reason: str) -> InputError:
        return InputError(f"{self.path / name}: {reason}; move it, or change --out")


@contextmanager
def new_folder(path: PathLike, command: str, complaint: str = "holds files") -> Iterator[Path]:
    """Give the draft of results that need a new or empty folder, and are then the user's own.

    They appear together. The manifest stays only if the job is killed while they do.
    """
    with OutputFolder(path, command) as output:
        output.require_empty(complaint=complaint)
        try:
            output.drafts.mkdir(exist_ok=True)
            yield output.drafts
            output.publish()
        except BaseException:
            output.remove(list(output.manifest.files))
            output.disown()
            raise
        output.disown()


def write_new_file(path: Path, content: bytes) -> None:
    """For a lone result among the user's files. It replaces none, and leaves nothing beside it."""
    with locked(path.with_name(f".{path.name}.lock"), path):
        require_absent(path)
        write_atomically(path, content)


def require_absent(path: Path) -> None:
    if os.path.lexists(path):
        raise InputError(f"{path}: already exists; choose another --out")


def _parents(name: str) -> list[str]:
    """The folders that a name lies in, the innermost first."""
    parts = name.split("/")
    return ["/".join(parts[:depth]) for depth in range(len(parts) - 1, 0, -1)]


@contextmanager
def locked(lock_file: Path, subject: Path) -> Iterator[None]:
    """A lock against other jobs, which the system frees if its holder is killed.

    Its file goes afterwards, and so do the folders made for it if they are still empty.
    """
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
