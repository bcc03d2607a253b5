"""The photos, footage and mosaics that a list of sources stands for, each under its own name."""

import math
import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

from fieldlens.core.errors import InputError, needs_extra
from fieldlens.core.files import PathLike, shared_depth, walk_files
from fieldlens.core.images import IMAGE_SUFFIXES
from fieldlens.core.tags import is_georeferenced
from fieldlens.datasets.writing import with_suffix
from fieldlens.field.footage import VIDEO_SUFFIXES, Footage, FrameFolder, LiveFeed, Video, is_live

Source: TypeAlias = PathLike | int
"""A path, a stream's address, or a camera's number."""

_LARGEST_CELL = 10_000


@dataclass
class Sources:
    paths: Sequence[PathLike] = ()
    """As they were given."""
    photos: dict[str, Path] = field(default_factory=dict)
    footage: dict[str, Footage] = field(default_factory=dict)
    mosaics: dict[str, Path] = field(default_factory=dict)

    @property
    def is_live(self) -> bool:
        return any(one.is_live for one in self.footage.values())

    @property
    def has_long_ones(self) -> bool:
        """Whether some source gives many pictures, none of which anyone waits for."""
        return bool(self.footage or self.mosaics) and not self.is_live

    def check_maps(self, folder: Path, cell: float, marker: Path) -> None:
        if not 0 < cell <= _LARGEST_CELL:
            raise InputError(f"cell must be above 0 and at most {_LARGEST_CELL} metres, not {cell}")
        if self.mosaics:
            protect_sources(folder, self.paths, marker)
            with needs_extra("maps"):
                import rasterio  # noqa: F401 (asked for now, and not after hours of other work)

    def map_stems(self, folder: Path, ending: str = "") -> dict[str, Path]:
        """For each mosaic, the path of its maps less their endings."""
        files = zip(self.mosaics, with_suffix(list(self.mosaics), ".tif"), strict=True)
        return {name: folder / (file.removesuffix(".tif") + ending) for name, file in files}

    def film_name(self, name: str) -> str:
        """That of the drawn copy of some footage."""
        name = "live" if self.is_live else name
        is_taken = f"{name}.mp4" in self.footage
        return name if name.lower().endswith(".mp4") else f"{name}{'_' * is_taken}.mp4"


def open_sources(
    given: Source | Iterable[Source],
    leave_out: Collection[Path],
    *,
    finds_videos: bool = False,
    as_frames: bool = False,
    seconds: float | None = None,
) -> Sources:
    """Folders are searched for photos, and for videos with `finds_videos`; a mosaic must be named.

    With `as_frames`, each folder is one video.
    """
    listed = [given] if isinstance(given, str | os.PathLike | int) else list(given)
    if any(map(is_live, listed)) and len(listed) > 1:
        raise InputError("a camera or a stream must be the only source")
    if feed := _live_feed(listed[0] if listed else "", seconds):
        return Sources(footage={feed.name: feed})
    sources = Sources([str(source) for source in listed])
    named = [_absolute(source) for source in sources.paths]
    if as_frames:
        sources.footage = {path.name: open_footage(path, None, leave_out) for path in named}
        if len(sources.footage) < len(named):
            raise InputError("with --frames, each folder needs a name of its own")
        return sources
    suffixes = IMAGE_SUFFIXES | VIDEO_SUFFIXES if finds_videos else IMAGE_SUFFIXES
    is_named = set(named).__contains__
    for name, path in find_images(sources.paths, leave_out, suffixes).items():
        if path.suffix.lower() in VIDEO_SUFFIXES:
            sources.footage[name] = Video(path)
        elif is_named(path) and is_georeferenced(path):
            sources.mosaics[name] = path
        else:
            sources.photos[name] = path
    return sources


def open_footage(
    source: Source, seconds: float | None, leave_out: Collection[Path] = ()
) -> Footage:
    if feed := _live_feed(source, seconds):
        return feed
    path = Path(str(source))
    if path.suffix.lower() in IMAGE_SUFFIXES and path.is_file():
        raise InputError(f"{source}: is one picture; `fieldlens detect` counts in those")
    return Video(path) if path.is_file() else FrameFolder(find_images([path], leave_out).values())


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


def _live_feed(source: Source, seconds: float | None) -> LiveFeed | None:
    if seconds is not None and not (is_live(source) and 0 < seconds < math.inf):
        raise InputError("--seconds is for a camera or a stream, and must be above 0")
    return LiveFeed(source, seconds) if is_live(source) else None


def _absolute(source: PathLike) -> Path:
    return Path(os.path.abspath(source))  # noqa: PTH100 (a link keeps its own name)


def _images_in(
    source: PathLike, leave_out: Collection[Path], suffixes: Collection[str]
) -> Iterator[tuple[Path, str]]:
    top = _absolute(source)
    if not top.exists():
        shown = re.sub(r":.*@.*", ":...", str(source))  # a mistyped address has a password
        raise InputError(f"{shown}: no such file or folder")
    if not top.is_dir():
        yield top, top.name
    for path in walk_files(top, lambda folder: folder != top and folder.resolve() in leave_out):
        if path.suffix.lower() in suffixes:
            yield path, path.relative_to(top).as_posix()
