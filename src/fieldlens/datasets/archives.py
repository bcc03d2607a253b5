"""Zip files, unpacked within limits and only where they are meant to go."""

import atexit
import logging
import re
import shutil
import struct
import tempfile
import zipfile
import zlib
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path, PurePosixPath

from fieldlens.core.errors import InputError
from fieldlens.core.files import GBK, decode, is_users_folder

log = logging.getLogger(__name__)

MAX_MEMBERS = 1_000_000
MAX_EXPANSION, ALWAYS_ALLOWED_BYTES = 50, 256 << 20
"""Photos hardly shrink at all, and labels some twenty times."""

_NAME_IS_UTF8, _UNICODE_PATH_FIELD = 0x800, 0x7075
_NAME_ENCODINGS = "utf_8", GBK, "cp850"
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, UnicodeDecodeError),
    *(FileExistsError, NotADirectoryError),
)


def scratch_folder() -> Path:
    """A new private folder, which is removed when the program ends."""
    folder = tempfile.mkdtemp(prefix="fieldlens-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder).resolve()


def unpacked(archive: Path) -> Path:
    """The archive's content, less any lone folder around it."""
    return _unpacked_once(archive, archive.stat().st_mtime_ns)


@lru_cache(maxsize=16)
def _unpacked_once(archive: Path, _: int) -> Path:
    root = scratch_folder() / archive.name  # so that messages name the archive
    unpack(archive, root)
    inside = [path for path in root.iterdir() if is_users_folder(path.name)]
    is_wrapper = len(inside) == 1 and inside[0].is_dir()
    return inside[0] if is_wrapper else root


def unpack(
    archive: Path, folder: Path, keep: Callable[[PurePosixPath], bool] = lambda _: True
) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with zipfile.ZipFile(archive) as content:
            members = content.infolist()
            _check_size(archive, members, folder)
            named = zip(members, _names(members, archive), strict=True)
            files = [(m, _safe_path(n, archive)) for m, n in named if not n.endswith(("/", "\\"))]
            for member, name in files:
                if name.parts and keep(name):
                    (folder / name).parent.mkdir(parents=True, exist_ok=True)
                    # Reading stops at the declared size, and a link becomes a plain file.
                    with content.open(member) as source, (folder / name).open("xb") as target:
                        shutil.copyfileobj(source, target)
    except _DAMAGE as error:
        raise InputError(f"{archive}: cannot be unpacked: {error}") from None


def _check_size(archive: Path, members: list[zipfile.ZipInfo], folder: Path) -> None:
    total = sum(member.file_size for member in members)
    if len(members) > MAX_MEMBERS:
        raise InputError(f"{archive}: holds over {MAX_MEMBERS:,} files")
    if total > max(ALWAYS_ALLOWED_BYTES, MAX_EXPANSION * archive.stat().st_size):
        raise InputError(
            f"{archive}: would unpack to {total / 1e9:.1f} GB, over {MAX_EXPANSION} times its size"
        )
    if total > shutil.disk_usage(folder).free:
        raise InputError(
            f"{archive}: needs {total / 1e9:.1f} GB in {folder.parent}; unpack it yourself"
        )


def _names(members: list[zipfile.ZipInfo], archive: Path) -> list[str]:
    """Windows writes names in its own code page, one for the whole archive, and does not say so."""
    stated = [_stated_name(member) for member in members]
    others = [m.orig_filename for m, name in zip(members, stated, strict=True) if name is None]
    joined = "\0".join(name.partition("\0")[0] for name in others)
    text, encoding = decode(joined.encode("cp437"), archive, _NAME_ENCODINGS)
    decoded = text.split("\0")
    if encoding != "utf_8":
        log.warning(
            "%s: does not give the encoding of its file names; they are read as %s, as in %r",
            archive,
            "GBK" if encoding == GBK else "Western",
            next(name for name in decoded if not name.isascii()),
        )
    in_order = iter(decoded)
    return [next(in_order) if name is None else name.partition("\0")[0] for name in stated]


def _stated_name(member: zipfile.ZipInfo) -> str | None:
    """The name, if the archive has it in UTF-8. `filename` differs by system and Python version."""
    if member.flag_bits & _NAME_IS_UTF8:
        return member.orig_filename
    # The field has a version, and the checksum of the plain name that it stands for.
    opening = struct.pack("<BL", 1, zlib.crc32(member.orig_filename.encode("cp437")))
    extra = member.extra
    while len(extra) >= 4:
        kind, size = struct.unpack_from("<HH", extra)
        field, extra = extra[4 : 4 + size], extra[4 + size :]
        if kind == _UNICODE_PATH_FIELD and field.startswith(opening):
            return field.removeprefix(opening).decode() or None
    return None


def _safe_path(name: str, archive: Path) -> PurePosixPath:
    path = PurePosixPath(name.replace("\\", "/"))
    has_drive = any(re.match("[a-zA-Z]:", part) for part in path.parts)
    if path.is_absolute() or has_drive or ".." in path.parts:
        raise InputError(f"{archive}: {name!r} would lie outside the archive's folder")
    return path
