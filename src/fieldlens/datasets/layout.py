"""Which images a data set has, and in which split, found without opening an image."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from fieldlens.core.drawn_files import without_drawn
from fieldlens.core.errors import InputError
from fieldlens.core.files import PathLike, walk_files
from fieldlens.core.images import IMAGE_SUFFIXES
from fieldlens.datasets.archives import unpacked
from fieldlens.datasets.data_yaml import YAML_SUFFIXES, DataYaml, lines_of
from fieldlens.datasets.indexes import INDEX_SUFFIXES, Indexes
from fieldlens.datasets.paths import (
    first_split,
    home_of,
    is_layout_name,
    resolved_above_layout,
    split_named,
    top_of,
)
from fieldlens.datasets.problems import Problem

_RESULTS = "detections.csv", "weeds.csv", "count.json"
_NOT_PHOTOS = re.compile(r"(.*[\s_-])?masks?|segmentation(class|object)", re.IGNORECASE)


@dataclass(frozen=True)
class Layout:
    root: Path
    splits: dict[str, list[Path]]
    """Images by split. A folder that is not split is all "train"."""
    yamls: list[DataYaml]
    """Each has the class names of the folders that it covers."""
    indexes: Indexes
    files: list[Path]
    """All but the images: where labels may be."""
    jobs: set[Path]
    """The folders in it that `detect`, `weeds` or `count` wrote to."""
    is_one_index: bool = False
    """The user gave an index, so label files beside the images do not count."""

    def keep_out(self, out: Path) -> None:
        if out.resolve().is_relative_to(self.root.resolve()):
            raise InputError(f"{out}: lies inside the data set, which is never written to")

    def name_of(self, path: Path) -> str:
        """A path within the data set, with forward slashes."""
        parts, root = self.indexes.aliases.get(path, path).parts, self.root.parts
        return "/".join(parts[len(root) :]) if parts[: len(root)] == root else path.as_posix()


def find_layout(data: PathLike) -> Layout:
    path = _in_full(Path(data))
    if not path.exists():
        raise InputError(f"{data}: no such file or folder")
    suffix = path.suffix.lower() if path.is_file() else ""
    if path.is_file() and suffix not in (".zip", *YAML_SUFFIXES, *INDEX_SUFFIXES):
        raise InputError(f"{data}: give a folder, a zip, a data.yaml, or a COCO, CVAT or CSV file")
    if suffix in INDEX_SUFFIXES:
        layout = _of_index(path)
    elif suffix in YAML_SUFFIXES:
        layout = _of_folder(path.parent, DataYaml(path))
    else:
        root = unpacked(path) if suffix else path
        layout = _of_folder(root, DataYaml.within(root))
    if not layout.splits:
        raise InputError(_why_no_images(layout, data))
    return layout


def _in_full(path: Path) -> Path:
    if path.is_dir():
        return resolved_above_layout(path)
    # Version control for data links each file to a copy that has no suffix.
    real = path.resolve()
    return real if real.suffix == path.suffix else path.parent.resolve() / path.name


def _why_no_images(layout: Layout, data: PathLike) -> str:
    for file in layout.files:
        if not file.exists():
            return f"{data}: holds no images; {file.name} is a link to something that is not there"
    for _, problem in layout.indexes.problems:
        if problem.kind == "missing image":
            return f"{problem.message} is not there, nor any other image"
        return problem.message
    return f"{data}: holds no images"


def _of_index(file: Path) -> Layout:
    root = home_of(file)
    indexes = Indexes(root, _images_in(_files_under(root), root))
    indexes.read([file], is_asked_for=True)
    stated = dict(indexes.splits)
    splits: dict[str, list[Path]] = {}
    for image in indexes.labels:
        splits.setdefault(stated.get(image, "train"), []).append(image)
    return Layout(root, splits, [], indexes, [], set(), is_one_index=True)


def _of_folder(root: Path, index: DataYaml | None) -> Layout:
    everything = _files_under(root)
    images = _images_in(everything, root)
    indexes = Indexes(root, images)
    files = [f for f in everything if f.suffix.lower() not in IMAGE_SUFFIXES]
    jobs = {f.parent for f in files if f.name in _RESULTS}
    indexes.read(f for f in files if f.suffix.lower() in INDEX_SUFFIXES and f.name not in _RESULTS)

    def images_under(folder: Path) -> list[Path]:
        depth = len(folder.parts)
        walked = [image for image in images if image.parts[:depth] == folder.parts]
        return walked or _images_in(_files_under(folder), folder)

    nested = [one for one in DataYaml.among(files) if not index or one.path.parent != root]
    splits = index.splits(images_under) if index else {}
    if not splits:
        splits = _joined_splits(root, files, indexes, nested, images_under)
    yamls = [index, *nested] if index else nested
    if not index and top_of(root) != root:  # one part of a larger set, which has the names
        yamls += DataYaml.above(top_of(root)) or DataYaml.above(root.parent)
    return Layout(root, _without_overlap(splits, indexes), yamls, indexes, files, jobs)


def _joined_splits(
    root: Path,
    files: list[Path],
    indexes: Indexes,
    yamls: list[DataYaml],
    images_under: Callable[[Path], list[Path]],
) -> dict[str, list[Path]]:
    """Each `data.yaml` further down splits the part that it covers; names split the rest."""
    # One that is left over, or that describes data elsewhere, decides nothing.
    local = [one for one in yamls if any(p.is_relative_to(root) for p in one.training_paths())]
    stated = [(one, some) for one in local if (some := one.splits(images_under))]
    splits: dict[str, list[Path]] = {}
    for split, images in _named_splits(root, files, indexes).items():
        splits[split] = [i for i in images if not any(one.covers(i.parent) for one, _ in stated)]
    for _, some in stated:
        for split, images in some.items():
            splits.setdefault(split, []).extend(images)
    return splits


def _files_under(top: Path) -> list[Path]:
    links: dict[Path, Path] = {}

    def is_not_data(path: Path) -> bool:
        if is_layout_name(path.name) and path != top:
            links[path] = path.resolve()
        return path != top and bool(_NOT_PHOTOS.fullmatch(path.name))

    files, real_top = list(walk_files(top, is_not_data)), top.resolve()
    # A folder is walked once. If it is also linked as `val/images`, that name says what it is.
    for link, real in links.items():
        if real.is_relative_to(real_top) and (other := top / real.relative_to(real_top)) != link:
            own, linked = (first_split(p.relative_to(top).parts) for p in (other, link))
            if own in (None, linked) and not link.is_relative_to(other):
                files = [_moved(file, other, link) for file in files]
    return files


def _moved(file: Path, old: Path, new: Path) -> Path:
    is_inside = file.parts[: len(old.parts)] == old.parts
    return new.joinpath(*file.parts[len(old.parts) :]) if is_inside else file


def _images_in(files: list[Path], top: Path) -> list[Path]:
    return list(without_drawn((f for f in files if f.suffix.lower() in IMAGE_SUFFIXES), top))


def _named_splits(root: Path, files: list[Path], indexes: Indexes) -> dict[str, list[Path]]:
    """Splits from the indexes, else from folder names, else from lists such as `test.txt`."""
    stems = {image.stem.casefold() for image in indexes.images}
    listed: dict[str, str] = {}
    # trainval.txt comes first, so that train.txt and val.txt refine it.
    for path in sorted(_lists(root, files, stems), key=lambda p: (p.stem != "trainval", p)):
        for line in lines_of(path):
            spellings = line, PureWindowsPath(line).stem, PureWindowsPath(line.split()[0]).stem
            stem = next(filter(stems.__contains__, map(str.casefold, spellings)), "")
            listed[stem] = split_named(path.stem) or "train"
    splits: dict[str, list[Path]] = {}
    for image, split in indexes.splits:
        splits.setdefault(split, []).append(image)
    stated, depth = dict(indexes.splits), len(root.parts)
    for image in dict.fromkeys([*indexes.images, *indexes.labels]):
        if image not in stated:
            parts = indexes.aliases.get(image, image).parts
            folders = parts[depth:-1] if parts[:depth] == root.parts else ()
            split = first_split(folders) or listed.get(image.stem.casefold(), "train")
            splits.setdefault(split, []).append(image)
    return splits


def _lists(root: Path, files: list[Path], stems: set[str]) -> list[Path]:
    placed = (
        path
        for path in files
        if path.parts[-3:-1] == ("ImageSets", "Main")
        or (path.parts[:-1] == root.parts and path.stem.casefold() not in stems)
    )
    return [path for path in placed if path.suffix == ".txt" and split_named(path.stem)]


def _without_overlap(splits: dict[str, list[Path]], indexes: Indexes) -> dict[str, list[Path]]:
    """Put an image that is listed twice in one split: test, else train, else val."""
    is_unsplit = set(splits.get("train", [])) == set(splits.get("test", []))
    taken: dict[Path, str] = {}
    distinct: dict[str, list[Path]] = {}
    for split in ("train", "val") if is_unsplit else ("test", "train", "val"):
        for path in splits.get(split, []):
            if path not in taken:
                distinct.setdefault(split, []).append(path)
            if taken.setdefault(path, split) != split:
                detail = f"in {taken[path]}, and not in {split}"
                indexes.problems.append((split, Problem("listed twice", str(path), detail)))
    return distinct
