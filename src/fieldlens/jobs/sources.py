"""The photos, footage and mosaics that a list of sources stands for, each under its own name."""

import math
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

from fieldlens.core.drawn_files import without_drawn
from fieldlens.core.errors import InputError, needs_extra
from fieldlens.core.files import PathLike, shared_depth, walk_files
from fieldlens.core.images import IMAGE_SUFFIXES
from fieldlens.core.output_folder import OutputFolder
from fieldlens.core.tags import is_georeferenced
from fieldlens.datasets.writer import with_suffix
from fieldlens.footage import VIDEO_SUFFIXES, Footage, FrameFolder, LiveFeed, Video, is_live
from fieldlens.jobs.media_files import media_among

Source: TypeAlias = PathLike | int
"""A path, a stream's address, or a camera's number."""

PICTURES, MASKS, MAPS = "pictures", "masks", "maps"

_Chooser: TypeAlias = Callable[[list[Path]], list[Path]]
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

    def draws(self, wish: bool | None) -> bool:
        """Pictures and masks are written by default, except for a live source."""
        return not self.is_live if wish is None else wish

    def claim_maps(self, output: OutputFolder, cell: float, ending: str) -> dict[str, str]:
        """For each mosaic, the name of its maps less their endings."""
        if not 0 < cell <= _LARGEST_CELL:
            raise InputError(f"cell must be above 0 and at most {_LARGEST_CELL} metres, not {cell}")
        if not self.mosaics:
            return {}
        with needs_extra("maps"):
            import rasterio  # noqa: F401 (asked for now, and not after hours of other work)
        files = with_suffix(list(self.mosaics), ".tif")
        stems = [f"{MAPS}/{file.removesuffix('.tif')}{ending}" for file in files]
        output.claim_folder(MAPS)
        output.claim(stem + last for stem in stems for last in (".geojson", "-density.tif"))
        return dict(zip(self.mosaics, stems, strict=True))

    def claim(self, output: OutputFolder, folder: str) -> dict[str, str]:
        """The name of each source's file in `PICTURES` or `MASKS`. A video's masks get a folder."""
        if folder == PICTURES:
            own = [*with_suffix(list(self.photos), ".jpg"), *map(self._video_name, self.footage)]
        else:
            videos = ["live"] if self.is_live else list(self.footage)
            own = [*with_suffix(list(self.photos), ".png"), *videos]
        names = [f"{folder}/{name}" for name in own]
        output.claim_folder(folder)
        for name in names:
            output.claim(output.names_in(name) if (output.path / name).is_dir() else [name])
        return dict(zip([*self.photos, *self.footage], names, strict=True))

    def _video_name(self, name: str) -> str:
        name = "live" if self.is_live else name
        if name.lower().endswith(".mp4"):
            return name
        return f"{name}_.mp4" if f"{name}.mp4" in self.footage else f"{name}.mp4"


def open_sources(
    given: Source | Iterable[Source], *, as_frames: bool = False, seconds: float | None = None
) -> Sources:
    """Folders are searched for photos, videos and mosaics. With `as_frames`, each is one video."""
    listed = [given] if isinstance(given, str | os.PathLike | int) else list(given)
    if any(map(is_live, listed)) and len(listed) > 1:
        raise InputError("a camera or a stream must be the only source")
    if feed := _live_feed(listed[0] if listed else "", seconds):
        return Sources(footage={feed.name: feed})
    sources = Sources([str(source) for source in listed])
    if as_frames:
        named = [_absolute(source) for source in sources.paths]
        sources.footage = {path.name: open_footage(path, None) for path in named}
        if len(sources.footage) < len(named):
            raise InputError("with --frames, each folder needs a name of its own")
        return sources
    for name, path in _find(sources.paths, media_among).items():
        if path.suffix.lower() in VIDEO_SUFFIXES:
            sources.footage[name] = Video(path)
        elif is_georeferenced(path):
            sources.mosaics[name] = path
        else:
            sources.photos[name] = path
    return sources


def open_footage(source: Source, seconds: float | None) -> Footage:
    if feed := _live_feed(source, seconds):
        return feed
    path = Path(str(source))
    if path.suffix.lower() in IMAGE_SUFFIXES and path.is_file():
        raise InputError(f"{source}: is one picture; `fieldlens detect` counts in those")
    return Video(path) if path.is_file() else FrameFolder(find_images([path]).values())


def find_images(sources: Sequence[PathLike]) -> dict[str, Path]:
    """Image files alone, each under its own name."""
    return _find(sources, lambda files: [f for f in files if f.suffix.lower() in IMAGE_SUFFIXES])


def _find(sources: Sequence[PathLike], choose: _Chooser) -> dict[str, Path]:
    """Files by their path within their source or, if two would clash, within all the sources."""
    names = {path: name for source in sources for path, name in _files_in(source, choose)}
    if not names:
        raise InputError(f"{', '.join(map(str, sources))}: holds no images")
    if len(set(names.values())) == len(names):
        return {name: path for path, name in names.items()}
    shared = shared_depth(path.parts for path in names)
    # Sources on different Windows drives share nothing, and the drive becomes a folder's name.
    return {"/".join(part.strip(":\\") for part in path.parts[shared:]): path for path in names}


def _live_feed(source: Source, seconds: float | None) -> LiveFeed | None:
    if seconds is not None and not (is_live(source) and 0 < seconds < math.inf):
        raise InputError("--seconds is for a camera or a stream, and must be above 0")
    return LiveFeed(source, seconds) if is_live(source) else None


def _absolute(source: PathLike) -> Path:
    return Path(os.path.abspath(source))  # noqa: PTH100 (a link keeps its own name)


def _files_in(source: PathLike, choose: _Chooser) -> Iterator[tuple[Path, str]]:
    top = _absolute(source)
    if not top.exists():
        shown = re.sub(r":.*@.*", ":...", str(source))  # a mistyped address has a password
        raise InputError(f"{shown}: no such file or folder")
    if not top.is_dir():
        yield top, top.name
        return
    for path in choose(list(without_drawn(walk_files(top), top))):
        yield path, path.relative_to(top).as_posix()
