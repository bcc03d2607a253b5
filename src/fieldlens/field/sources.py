"""The images that a list of sources stands for, each under a name of its own."""

import os
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from fieldlens.core.errors import InputError
from fieldlens.core.files import PathLike, shared_depth, walk_files
from fieldlens.core.images import IMAGE_SUFFIXES


def find_images(
    sources: Sequence[PathLike],
    leave_out: Collection[Path],
    suffixes: Collection[str] = IMAGE_SUFFIXES,
) -> dict[str, Path]:
    """Images by their path within their source or, if two would clash, within all the sources.

    Searches do not enter the folders in `leave_out`.
    """
    names = {
        path: name for source in sources for path, name in _images_in(source, leave_out, suffixes)
    }
    if not names:
        raise InputError(f"{', '.join(map(str, sources))}: holds no images")
    if len(set(names.values())) == len(names):
        return {name: path for path, name in names.items()}
    shared = shared_depth(path.parts for path in names)
    # Sources on different Windows drives share nothing, and the drive becomes a folder's name.
    return {"/".join(part.strip(":\\") for part in path.parts[shared:]): path for path in names}


def protect_sources(folder: Path, sources: Sequence[PathLike], marker: Path) -> None:
    """Refuse to write images into a folder of the user's own. `marker` shows that it is ours."""
    is_source = any(Path(source).resolve().is_relative_to(folder.resolve()) for source in sources)
    if is_source or (any(folder.glob("*")) and not marker.exists()):
        raise InputError(f"{folder}: holds files that the results could replace; change --out")


def _images_in(
    source: PathLike, leave_out: Collection[Path], suffixes: Collection[str]
) -> Iterator[tuple[Path, str]]:
    top = Path(os.path.abspath(source))  # noqa: PTH100 (a link keeps its own name)
    if not top.exists():
        raise InputError(f"{source}: no such file or folder")
    if not top.is_dir():
        yield top, top.name
    for path in walk_files(top, lambda folder: folder != top and folder.resolve() in leave_out):
        if path.suffix.lower() in suffixes:
            yield path, path.relative_to(top).as_posix()
