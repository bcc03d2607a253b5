"""The images that a list of sources stands for, each under a name of its own."""

import os
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from fieldlens.core.errors import InputError
from fieldlens.core.files import PathLike, shared_depth, walk_files
from fieldlens.core.images import IMAGE_SUFFIXES


def find_images(sources: Sequence[PathLike], leave_out: Collection[Path]) -> dict[str, Path]:
    """Images by their path within their source or, if two would clash, within all the sources.

    Searches do not enter the folders in `leave_out`.
    """
    names = {path: name for source in sources for path, name in _images_in(source, leave_out)}
    if not names:
        raise InputError(f"{', '.join(map(str, sources))}: holds no images")
    if len(set(names.values())) == len(names):
        return {name: path for path, name in names.items()}
    shared = shared_depth(path.parts for path in names)
    # Sources on different Windows drives share nothing, and the drive becomes a folder's name.
    return {"/".join(part.strip(":\\") for part in path.parts[shared:]): path for path in names}


def _images_in(source: PathLike, leave_out: Collection[Path]) -> Iterator[tuple[Path, str]]:
    top = Path(os.path.abspath(source))  # noqa: PTH100 (a link keeps its own name)
    if not top.exists():
        raise InputError(f"{source}: no such file or folder")
    if not top.is_dir():
        yield top, top.name
    for path in walk_files(top, lambda folder: folder != top and folder.resolve() in leave_out):
        if path.suffix.lower() in IMAGE_SUFFIXES:
            yield path, path.relative_to(top).as_posix()
