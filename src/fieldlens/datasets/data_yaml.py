"""YOLO's `data.yaml`: class names, and folders or lists for the splits."""

import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fieldlens.core.errors import InputError
from fieldlens.core.files import read_text
from fieldlens.datasets.split_names import split_named

log = logging.getLogger(__name__)

YAML_SUFFIXES = ".yaml", ".yml"


class DataYaml:
    def __init__(self, path: Path) -> None:
        import yaml  # here, so that `detect` does not pay for it

        self.path = path
        try:
            # Every value stays text: classes called "no" or "007" keep their names.
            self._content: dict[str, Any] = yaml.load(read_text(path), yaml.BaseLoader)
        except (yaml.YAMLError, RecursionError) as error:
            raise InputError(f"{path}: not valid YAML: {' '.join(str(error).split())}") from None
        if not isinstance(self._content, dict):
            raise InputError(f"{path}: expected keys such as 'train' and 'names'")

    @staticmethod
    def within(folder: Path) -> "DataYaml | None":
        candidates = sorted(path for path in folder.glob("[!.]*") if path.suffix in YAML_SUFFIXES)
        usual = [path for path in candidates if path.stem in ("data", "dataset")]
        indexes = usual[:1] or [path for path in candidates if "names" in read_text(path)]
        if len(indexes) > 1:
            names = ", ".join(path.name for path in indexes)
            raise InputError(f"{folder}: has several indexes ({names}); give the one to use")
        return DataYaml(indexes[0]) if indexes else None

    @property
    def names(self) -> tuple[str, ...]:
        names = self._content.get("names") or []
        if isinstance(names, dict):
            names = [names.get(str(number)) for number in range(len(names))]
        if not isinstance(names, list) or not all(isinstance(n, str) and n.strip() for n in names):
            raise InputError(f"{self.path}: 'names' must be a list of names, or number them from 0")
        return tuple(names)

    def splits(self, images_under: Callable[[Path], list[Path]]) -> dict[str, list[Path]]:
        folder = self.path.parent
        base = folder / "".join(self._paths("path")[:1]).replace("\\", "/")
        splits: dict[str, list[Path]] = {}
        for key in self._content:
            for entry in self._paths(key) if (split := split_named(key)) else ():
                assert split
                found = _locate(entry, base, folder)
                # Shortened, `holdout/images` would mean the training images.
                if found and (split == "train" or not self._is_stray(entry, found, base)):
                    images = images_under(found) if found.is_dir() else _listed(found, base)
                    splits.setdefault(split, []).extend(images)
                elif split == "train":
                    raise InputError(f"{self.path}: '{key}' is {entry}, which does not exist")
                else:
                    log.warning("%s: '%s' is %s, which does not exist", self.path, key, entry)
        return splits

    def _is_stray(self, entry: str, found: Path, base: Path) -> bool:
        others = (other for other in self._paths("train") if other != entry)
        trains = filter(None, (_locate(other, base, self.path.parent) for other in others))
        return any(train.is_relative_to(found) for train in trains)

    def _paths(self, key: str) -> list[str]:
        value = self._content.get(key, "")
        entries = value if isinstance(value, list) else [value]
        if not all(isinstance(entry, str) for entry in entries):
            raise InputError(f"{self.path}: '{key}' must be a path, or a list of paths")
        return [entry for entry in dict.fromkeys(entries) if entry not in ("", "null", "~", "None")]


def lines_of(path: Path) -> list[str]:
    return [line.strip() for line in read_text(path, 256 << 20).splitlines() if line.strip()]


def _listed(path: Path, base: Path) -> list[Path]:
    return [_locate(line, path.parent, base) or path.parent / line for line in lines_of(path)]


def _locate(entry: str, *bases: Path) -> Path | None:
    """Find a path that may have been written on another machine, by dropping leading folders."""
    parts = Path(entry.replace("\\", "/")).parts
    for start in range(max(1, len(parts))):
        for base in bases:
            if os.path.exists(candidate := base.joinpath(*parts[start:])):  # noqa: PTH110 (never raises)
                return candidate.parent.resolve() / candidate.name if parts else base
        if parts and split_named(parts[start]):  # without it, the path means another split
            break
    return None
