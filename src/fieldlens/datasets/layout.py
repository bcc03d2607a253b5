"""Which images a data set has, and in which split: found from names, opening no image."""

import logging
import re
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

from fieldlens.core.errors import InputError
from fieldlens.core.files import PathLike, read_text, walk_files
from fieldlens.core.images import IMAGE_SUFFIXES

log = logging.getLogger(__name__)

_SPLIT_NAMES = {
    "train": r"train(ing|val)?|训练集?",
    "val": r"val(id(ation)?)?|验证集?",
    "test": r"test(ing)?|测试集?",
}
_SPLIT_DECORATION = r"[\s_-]?(\d*|set|data|images?|imgs?|list)"
_NOT_PHOTOS = re.compile(r"(.*[\s_-])?masks?|segmentation(class|object)", re.IGNORECASE)


@dataclass(frozen=True)
class Layout:
    root: Path
    splits: dict[str, list[Path]]
    """Images by split. A folder that is not split is all "train"."""
    names: tuple[str, ...]
    """Class names from `data.yaml`, if there is one."""


def find_layout(data: PathLike) -> Layout:
    path = Path(data).resolve()
    if not path.exists():
        raise InputError(f"{data}: no such file or folder")
    if path.is_file() and path.suffix.lower() not in (".yaml", ".yml"):
        raise InputError(f"{data}: give a folder with YOLO or VOC labels, or its data.yaml")
    root = path.parent if path.is_file() else path
    index = path if path.is_file() else _find_index(root)
    content = _read_index(index) if index else {}
    splits = _indexed_splits(index, content) if index else {}
    splits = splits or _listed_splits(root)
    if not index and split_named(root.name) and (index := _find_index(root.parent)):
        content = _read_index(index)  # one split of a larger set, which has the class names
    if not any(splits.values()):
        raise InputError(f"{data}: holds no images")
    return Layout(root, _without_overlap(splits), _class_names(index, content))


def split_named(name: str) -> str | None:
    """The split that a folder or list of this name holds: "valid" and "val2017" give "val"."""
    for split, pattern in _SPLIT_NAMES.items():
        if re.fullmatch(f"({pattern}){_SPLIT_DECORATION}", name, re.IGNORECASE):
            return split
    return None


def _images_under(folder: Path) -> list[Path]:
    def is_not_data(path: Path) -> bool:
        is_drawn = path.name == "pictures" and (path.parent / "detections.csv").exists()
        return path != folder and (is_drawn or bool(_NOT_PHOTOS.fullmatch(path.name)))

    files = walk_files(folder, is_not_data)
    return [path for path in files if path.suffix.lower() in IMAGE_SUFFIXES]


def _listed_splits(root: Path) -> dict[str, list[Path]]:
    """Splits from lists such as `ImageSets/Main/test.txt`, or else from folder names."""
    images = _images_under(root)
    stems = {image.stem for image in images}
    listed: dict[str, str] = {}
    lists = [*root.glob("*.txt"), *root.glob("**/ImageSets/Main/*.txt")]
    # trainval.txt comes first, so that train.txt and val.txt refine it.
    for path in sorted(lists, key=lambda path: (path.stem != "trainval", path)):
        if path.stem not in stems and (split := split_named(path.stem)):
            for line in _lines(path):
                forms = line, PureWindowsPath(line).stem, PureWindowsPath(line.split()[0]).stem
                listed.update({stem: split for stem in forms if stem in stems})
    splits: dict[str, list[Path]] = {}
    for image in images:
        by_folder = filter(None, map(split_named, image.relative_to(root).parts[:-1]))
        splits.setdefault(next(by_folder, listed.get(image.stem, "train")), []).append(image)
    return splits


def _find_index(folder: Path) -> Path | None:
    candidates = sorted(path for path in folder.glob("[!.]*") if path.suffix in (".yaml", ".yml"))
    usual = [path for path in candidates if path.stem in ("data", "dataset")]
    indexes = usual[:1] or [path for path in candidates if "names" in read_text(path)]
    if len(indexes) > 1:
        names = ", ".join(path.name for path in indexes)
        raise InputError(f"{folder}: has several indexes ({names}); give the one to use")
    return indexes[0] if indexes else None


def _read_index(path: Path) -> dict[str, Any]:
    import yaml  # here, so that `detect` does not pay for it

    try:
        # Every value stays text: classes called "no" or "007" keep their names.
        content = yaml.load(read_text(path), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise InputError(f"{path}: not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(content, dict):
        raise InputError(f"{path}: expected keys such as 'train' and 'names'")
    return content


def _class_names(index: Path | None, content: dict[str, Any]) -> tuple[str, ...]:
    names = content.get("names") or []
    if isinstance(names, dict):
        names = [names.get(str(number)) for number in range(len(names))]
    if not isinstance(names, list) or not all(isinstance(name, str) and name for name in names):
        raise InputError(f"{index}: 'names' must be a list of names, or number them from 0")
    return tuple(name.strip() for name in names)


def _indexed_splits(index: Path, content: dict[str, Any]) -> dict[str, list[Path]]:
    base = index.parent / str(content.get("path", "")).replace("\\", "/")
    splits: dict[str, list[Path]] = {}
    for key, value in content.items():
        if not (split := split_named(key)) or value in ("", "null", "~", "None"):
            continue
        for entry in map(str, value if isinstance(value, list) else [value]):
            if found := _locate(entry, base, index.parent):
                images = _images_under(found) if found.is_dir() else _images_listed(found, base)
                splits.setdefault(split, []).extend(images)
            elif split == "train":
                raise InputError(f"{index}: '{key}' is {entry}, which does not exist")
            else:
                log.warning("%s: '%s' is %s, which does not exist", index, key, entry)
    return splits


def _images_listed(path: Path, base: Path) -> list[Path]:
    return [_locate(line, path.parent, base) or path.parent / line for line in _lines(path)]


def _locate(entry: str, *bases: Path) -> Path | None:
    """Find a path that may have been written on another machine, by dropping leading folders."""
    parts = Path(entry.replace("\\", "/")).parts
    for start in range(max(1, len(parts))):
        for base in bases:
            if (candidate := base.joinpath(*parts[start:])).exists():
                return candidate.parent.resolve() / candidate.name if parts else base
        if parts and split_named(parts[start]):  # without it, the path means another split
            break
    return None


def _lines(path: Path) -> list[str]:
    return [line.strip() for line in read_text(path).splitlines() if line.strip()]


def _without_overlap(splits: dict[str, list[Path]]) -> dict[str, list[Path]]:
    """Put an image that is listed twice in one split: test, else train, else val."""
    is_unsplit = set(splits.get("train", [])) == set(splits.get("test", []))
    taken: set[Path] = set()
    distinct = {}
    for split in ("train", "val") if is_unsplit else ("test", "train", "val"):
        if images := [path for path in dict.fromkeys(splits.get(split, [])) if path not in taken]:
            distinct[split] = images
            taken.update(images)
    return distinct
