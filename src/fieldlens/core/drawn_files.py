"""The files that earlier jobs wrote, which a search for photos or labels must not take."""

from collections.abc import Iterable, Iterator
from functools import cache
from itertools import groupby
from pathlib import Path

from fieldlens.core.manifest import Manifest
from fieldlens.core.manifest_migration import unlisted_files

_COMMANDS = "detect", "weeds", "count", "explain", "estimate"
_SUFFIXES = ".jpg", ".png", ".tif", ".mp4"


def without_drawn(paths: Iterable[Path], root: Path) -> Iterator[Path]:
    """`paths` lie under `root`. Only the jobs that wrote at or under `root` are considered."""

    @cache
    def drawn_at_or_above(folder: Path) -> frozenset[Path]:
        is_top = folder in (root, folder.parent)
        above = frozenset() if is_top else drawn_at_or_above(folder.parent)
        here = {path for path in written_by_jobs(folder) if path.suffix in _SUFFIXES}
        return above | here if here else above

    for parts, together in groupby(paths, key=lambda path: path.parts[:-1]):
        drawn = drawn_at_or_above(Path(*parts))
        yield from (path for path in together if not drawn or path not in drawn)


def written_by_jobs(folder: Path) -> Iterator[Path]:
    """Less those that someone has edited since."""
    for command in _COMMANDS:
        manifest = Manifest(folder, command)
        if manifest.path.exists():
            names = [name for name in manifest.files if manifest.seems_unchanged(name)]
        else:
            names = unlisted_files(folder, command)
        yield from (folder / name for name in names)
