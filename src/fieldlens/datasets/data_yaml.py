"""YOLO's `data.yaml`: class names, and folders or lists for the splits."""

import logging
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from fieldlens.core.errors import InputError
from fieldlens.core.files import read_text
from fieldlens.datasets.paths import resolved_above_layout, split_named

log = logging.getLogger(__name__)

YAML_SUFFIXES = ".yaml", ".yml"
_USUAL_STEMS = "data", "dataset"


class DataYaml:
    def __init__(self, path: Path) -> None:
        import yaml  # here, so that `detect` does not pay for it

        self.path = path
        self._listed_folders: set[Path] = set()
        try:
            # Every value stays text: classes called "no" or "007" keep their names.
            self._content: dict[str, Any] = yaml.load(read_text(path), yaml.BaseLoader)
        except (yaml.YAMLError, RecursionError) as error:
            raise InputError(f"{path}: not valid YAML: {' '.join(str(error).split())}") from None
        if not isinstance(self._content, dict):
            raise InputError(f"{path}: expected keys such as 'train' and 'names'")

    @staticmethod
    def within(folder: Path) -> "DataYaml | None":
        candidates = _yamls_in(folder)
        usual = [path for path in candidates if path.stem.lower() in _USUAL_STEMS]
        indexes = usual[:1] or [path for path in candidates if "names" in read_text(path)]
        if len(indexes) > 1:
            names = ", ".join(path.name for path in indexes)
            raise InputError(f"{folder}: has several indexes ({names}); give the one to use")
        return DataYaml(indexes[0]) if indexes else None

    @staticmethod
    def above(folder: Path) -> list["DataYaml"]:
        """That of a larger set, for its names, if `folder` has just one."""
        found = DataYaml.among(_yamls_in(folder))
        return found if len(found) == 1 else []

    @staticmethod
    def among(files: Iterable[Path]) -> list["DataYaml"]:
        """Those that describe data, among the settings of models and tools."""
        usual: dict[Path, Path] = {}
        paths = [file for file in files if file.suffix.lower() in YAML_SUFFIXES]
        for path in paths:
            if path.stem.lower() in _USUAL_STEMS:
                usual.setdefault(path.parent, path)
        found = []
        for path in paths:
            if path.parent not in usual:
                with suppress(InputError):
                    if "names" in read_text(path) and (one := DataYaml(path)).training_paths():
                        found.append(one)
            elif usual[path.parent] == path and "names" in read_text(path):
                found.append(DataYaml(path))
        return found

    def covers(self, image_folder: Path) -> bool:
        return image_folder in self._listed_folders or image_folder.is_relative_to(self.path.parent)

    @property
    def keypoint_values(self) -> int:
        match self._content.get("kpt_shape"):
            case None | "" | "null" | "~" | "None":
                return 0
            case [str(count), "2" | "3" as values] if count.isdecimal():
                return int(count) * int(values)
        raise InputError(f"{self.path}: 'kpt_shape' must be [keypoints, 2] or [keypoints, 3]")

    @property
    def names(self) -> tuple[str, ...]:
        names = self._content.get("names") or []
        if isinstance(names, dict):
            names = [names.get(str(number)) for number in range(len(names))]
        if not isinstance(names, list) or not all(isinstance(n, str) and n.strip() for n in names):
            raise InputError(f"{self.path}: 'names' must be a list of names, or number them from 0")
        return tuple(names)

    def splits(self, images_under: Callable[[Path], list[Path]]) -> dict[str, list[Path]]:
        folder, base = self.path.parent, self._base()
        splits: dict[str, list[Path]] = {}
        for key in self._content:
            if not (split := split_named(key)):
                continue
            for entry in self._paths(key):
                found = _locate(entry, base, folder)
                # Shortened, `holdout/images` would mean the training images.
                if found and (split == "train" or not self._is_stray(entry, found)):
                    images = images_under(found) if found.is_dir() else _listed(found, base)
                    splits.setdefault(split, []).extend(images)
                elif split == "train":
                    raise InputError(f"{self.path}: '{key}' is {entry}, which does not exist")
                else:
                    log.warning("%s: '%s' is %s, which does not exist", self.path, key, entry)
        by_folder = {image.parts[:-1]: image for images in splits.values() for image in images}
        self._listed_folders = {image.parent for image in by_folder.values()}
        return splits

    def _base(self) -> Path:
        stated = "".join(self._paths("path")[:1]).replace("\\", "/")
        base = self.path.parent / stated
        return resolved_above_layout(base) if stated and os.path.isdir(base) else base  # noqa: PTH112

    def training_paths(self, less: str = "") -> list[Path]:
        """Those that exist."""
        entries = (entry for entry in self._paths("train") if entry != less)
        return list(filter(None, (_locate(one, self._base(), self.path.parent) for one in entries)))

    def _is_stray(self, entry: str, found: Path) -> bool:
        return any(train.is_relative_to(found) for train in self.training_paths(less=entry))

    def _paths(self, key: str) -> list[str]:
        value = self._content.get(key, "")
        entries = value if isinstance(value, list) else [value]
        if not all(isinstance(entry, str) for entry in entries):
            raise InputError(f"{self.path}: '{key}' must be a path, or a list of paths")
        return [entry for entry in dict.fromkeys(entries) if entry not in ("", "null", "~", "None")]


def _yamls_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("[!.]*") if path.suffix.lower() in YAML_SUFFIXES)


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
                return _in_full(candidate, base)
        if parts and split_named(parts[start]):  # without it, the path means another split
            break
    return None


def _in_full(path: Path, base: Path) -> Path:
    """A link within the data set keeps its own name, by which its labels are found."""
    if ".." not in path.parts and path.is_relative_to(base):
        return path
    return path.resolve() if path.name == ".." else resolved_above_layout(path.parent) / path.name
