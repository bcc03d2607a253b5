"""Zip files, unpacked within limits and only where they are meant to go."""

import atexit
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path, PurePosixPath

from fieldlens.core.errors import InputError
from fieldlens.core.files import decode_text

MAX_MEMBERS = 1_000_000
MAX_EXPANSION, ALWAYS_ALLOWED_BYTES = 50, 256 << 20
"""Photos hardly shrink at all, and labels some twenty times."""

_NAME_IS_UTF8 = 0x800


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
    inside = [path for path in root.glob("[!.]*") if path.name != "__MACOSX"]
    is_wrapper = len(inside) == 1 and inside[0].is_dir()
    return inside[0] if is_wrapper else root


def unpack(
    archive: Path, folder: Path, keep: Callable[[PurePosixPath], bool] = lambda _: True
) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with zipfile.ZipFile(archive) as content:
            members = [member for member in content.infolist() if not member.is_dir()]
            _check_size(archive, members, folder)
            names = [_safe_name(member, archive) for member in members]
            for member, name in zip(members, names, strict=True):
                if name.parts and keep(name) and not member.filename.endswith("\\"):
                    (folder / name).parent.mkdir(parents=True, exist_ok=True)
                    # Reading stops at the declared size, and a link becomes a plain file.
                    with content.open(member) as source, (folder / name).open("xb") as target:
                        shutil.copyfileobj(source, target)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, FileExistsError) as error:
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


def _safe_name(member: zipfile.ZipInfo, archive: Path) -> PurePosixPath:
    name = member.filename
    if not member.flag_bits & _NAME_IS_UTF8:  # Windows writes its own code page, and says nothing
        name = decode_text(name.encode("cp437"), archive)
    path = PurePosixPath(name.replace("\\", "/"))
    if (
        path.is_absolute()
        or ".." in path.parts
        or any(re.match("[a-zA-Z]:", p) for p in path.parts)
    ):
        raise InputError(f"{archive}: {name!r} would lie outside the archive's folder")
    return path
