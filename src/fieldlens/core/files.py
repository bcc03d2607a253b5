"""Reading users' text and writing results without losing either."""

import csv
import hashlib
import math
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path
from typing import TypeAlias

from fieldlens.core.errors import InputError

PathLike: TypeAlias = str | os.PathLike[str]

MAX_TEXT_BYTES = 16 << 20

_CLUTTER = {"__MACOSX", "@eaDir", "$RECYCLE.BIN"}
_FINGERPRINT_BLOCKS, _BLOCK_BYTES = 16, 16384


def as_list(paths: PathLike | Iterable[PathLike]) -> list[PathLike]:
    return [paths] if isinstance(paths, str | os.PathLike) else list(paths)


def read_text(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> str:
    """The text of a file, in whichever encoding an editor saved it."""
    with path.open("rb") as file:
        if os.fstat(file.fileno()).st_size > max_bytes:
            raise InputError(f"{path}: is over {max_bytes >> 20} MB, the limit for such a file")
        return decode_text(file.read(), path)


def decode_text(content: bytes, source: object) -> str:
    from charset_normalizer import from_bytes

    # Taken in this order: on a file as short as one class name, a ranking misreads even UTF-8.
    encodings = ["utf_8", "utf_16", "gb18030"]
    # With no ranking wanted, the sample that it is made from can be small.
    matches = from_bytes(content, 1, 16, math.inf, encodings, preemptive_behaviour=False)
    if not matches:
        raise InputError(f"{source}: not UTF-8, UTF-16 or GBK text; save it as UTF-8")
    return str(min(matches, key=lambda match: encodings.index(match.encoding)))


def walk_files(root: Path, leave_out: Callable[[Path], bool] = lambda _: False) -> Iterator[Path]:
    """Every file under `root` in a fixed order, less hidden ones and the folders left out."""
    visited = set()
    for name, folders, files in os.walk(root, followlinks=True):
        folder = Path(name)
        if folder.resolve() in visited or leave_out(folder):
            folders.clear()
            continue
        visited.add(folder.resolve())
        folders[:] = sorted(n for n in folders if not n.startswith(".") and n not in _CLUTTER)
        yield from (folder / file for file in sorted(files) if not file.startswith("."))


def shared_depth(paths: Iterable[Sequence[str]]) -> int:
    """How many leading parts some paths have in common."""
    columns = zip(*paths, strict=False)
    return sum(1 for _ in takewhile(lambda parts: len(set(parts)) == 1, columns))


def fingerprint(path: Path) -> str:
    """Identify a file by content, reading at most 256 kB spread over it."""
    size = path.stat().st_size
    digest = hashlib.blake2b(str(size).encode(), digest_size=8)
    with path.open("rb") as file:
        for offset in range(0, size, max(_BLOCK_BYTES, size // _FINGERPRINT_BLOCKS + 1)):
            file.seek(offset)
            digest.update(file.read(_BLOCK_BYTES))
    return digest.hexdigest()


def make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except (FileExistsError, NotADirectoryError, PermissionError) as error:
        raise InputError(f"{path}: cannot be used as a folder ({error.strerror})") from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a draft to write; it replaces `path` once whole, so a crash leaves the old file."""
    draft = path.with_name(f".{path.name}.part")
    try:
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def filling(folder: Path) -> Iterator[Path]:
    """Give a draft of a new folder. Its content appears once whole, and replaces nothing."""
    if folder.is_file() or any(folder.glob("[!.]*")):
        raise InputError(f"{folder}: holds files; choose a new or empty --out")
    is_new = not folder.exists()
    make_folder(folder)
    draft = Path(tempfile.mkdtemp(".part", ".", folder))
    try:
        yield draft
        for path in draft.iterdir():
            path.rename(folder / path.name)
    finally:
        shutil.rmtree(draft)
        if is_new and not any(folder.iterdir()):
            folder.rmdir()


def save_bytes(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def write_atomically(path: Path, content: bytes | str) -> None:
    with replacing(path) as draft:
        draft.write_bytes(content.encode(errors="replace") if isinstance(content, str) else content)


@contextmanager
def csv_rows(path: Path, header: Iterable[str]) -> Iterator[Callable[[Iterable[object]], None]]:
    """Give a function that adds a row to a CSV that Excel opens as it should."""
    with path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file)

        def add(row: Iterable[object]) -> None:
            writer.writerow(map(_never_a_formula, row))

        add(header)
        yield add


def _never_a_formula(cell: object) -> object:
    risky = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{cell}" if risky else cell
