"""Reading users' text and writing results without losing either."""

import csv
import hashlib
import logging
import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple, TypeAlias

from fieldlens.core.errors import InputError

log = logging.getLogger(__name__)

PathLike: TypeAlias = str | os.PathLike[str]

MAX_TEXT_BYTES = 16 << 20

GBK = "gb18030"
"""The codec, which is a superset."""

# Bins, snapshots and thumbnails, by their whole names: "#3 orchard" and "Recycled" are a user's.
# Those of Linux, macOS, ZFS, Samba and most sync tools start with a dot.
_SYSTEM_FOLDERS = {
    *("$recycle.bin", "recycler", "system volume information"),  # Windows
    *("__macosx", "network trash folder", "temporary items", "backups.backupdb"),  # macOS
    "lost+found",  # Linux
    *("#recycle", "#snapshot", "@eadir", "@sharesnap", "@tmp"),  # Synology, Asustor and others
    *("@recycle", "@recently-snapshot", "@__thumb", "@transcode"),  # QNAP
    *("#recycle bin", "@recycle.bin", "network recycle bin", "@snapshot", "@snapshots"),
    "trashbox",  # Buffalo
    "~snapshot",  # NetApp
}
_ENCODINGS = "utf_8", "utf_16", GBK
_FINGERPRINT_BLOCKS, _BLOCK_BYTES = 16, 16384


def as_list(paths: PathLike | Iterable[PathLike]) -> list[PathLike]:
    return [paths] if isinstance(paths, str | os.PathLike) else list(paths)


class Decoded(NamedTuple):
    text: str
    encoding: str


def read_text(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> str:
    """The text of a file, in whichever encoding an editor saved it."""
    with path.open("rb", buffering=0) as file:
        if os.fstat(file.fileno()).st_size > max_bytes:
            raise InputError(f"{path}: is over {max_bytes >> 20} MB, the limit for such a file")
        return decode(file.read(), path).text


def decode(content: bytes, source: object, encodings: Sequence[str] = _ENCODINGS) -> Decoded:
    """By the first of `encodings` that fits: a ranking misreads a text as short as a class name."""
    from charset_normalizer import from_bytes

    if content.startswith(b"<?xml") and not content.isascii():
        from charset_normalizer.utils import any_specified_encoding

        # An editor that saves UTF-8 leaves the declaration as it was.
        encodings = ["utf_8", any_specified_encoding(content[:100]) or "utf_8", *encodings]
    # With no ranking wanted, the sample that it is made from can be small.
    matches = from_bytes(content, 1, 16, math.inf, list(encodings), preemptive_behaviour=False)
    if not matches:
        raise InputError(f"{source}: its encoding is not UTF-8, UTF-16 or GBK; save it as UTF-8")
    first = min(matches, key=lambda match: encodings.index(match.encoding))
    return Decoded(str(first), first.encoding)


def walk_files(root: Path, leave_out: Callable[[Path], bool] = lambda _: False) -> Iterator[Path]:
    """Every file under `root` in a fixed order, less hidden ones, bins and the folders left out."""

    def warn(error: OSError) -> None:
        if not isinstance(error, NotADirectoryError):
            log.warning("left out %s: %s", error.filename, error.strerror)

    visited = set()
    for name, folders, files in os.walk(root, onerror=warn, followlinks=True):
        folder = Path(name)
        if leave_out(folder) or (real := folder.resolve()) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(filter(is_users_folder, folders))
        yield from (folder / file for file in sorted(files) if not file.startswith("."))


def is_users_folder(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in _SYSTEM_FOLDERS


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
