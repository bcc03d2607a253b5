"""Keep the pictures, masks, maps and videos that earlier jobs drew out of a search for photos."""

from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from fieldlens.core.manifest import Manifest
from fieldlens.core.manifest_migration import unlisted_files

_DRAWING_COMMANDS = "detect", "weeds", "count", "explain"
_SUFFIXES = ".jpg", ".png", ".tif", ".mp4"


def without_drawn(paths: Iterable[Path], root: Path) -> Iterator[Path]:
    """`paths` lie under `root`. Only the jobs that wrote at or under `root` are considered."""

    @cache
    def drawn_at_or_above(folder: Path) -> frozenset[Path]:
        is_top = folder in (root, folder.parent)
        above = frozenset() if is_top else drawn_at_or_above(folder.parent)
        here = set(_drawn_in(folder))
        return above | here if here else above

    return (path for path in paths if path not in drawn_at_or_above(path.parent))


def _drawn_in(folder: Path) -> Iterator[Path]:
    for command in _DRAWING_COMMANDS:
        manifest = Manifest(folder, command)
        if manifest.path.exists():
            names = [name for name in manifest.files if manifest.seems_unchanged(name)]
        else:
            names = unlisted_files(folder, command)
        yield from (folder / name for name in names if name.endswith(_SUFFIXES))
