"""Which images a data set has, and in which split, found without opening an image."""

import re
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from fieldlens.core.errors import InputError
from fieldlens.core.files import PathLike, walk_files
from fieldlens.core.images import IMAGE_SUFFIXES
from fieldlens.datasets.archives import unpacked
from fieldlens.datasets.data_yaml import YAML_SUFFIXES, DataYaml, lines_of
from fieldlens.datasets.indexes import INDEX_SUFFIXES, Indexes
from fieldlens.datasets.problems import Problem
from fieldlens.datasets.split_names import first_split, split_named

LABEL_FOLDER = re.compile(r"labels?|annotations?|xmls?|txts?|jsons?|标注|标签", re.IGNORECASE)

_RESULTS = "detections.csv", "weeds.csv"
_NOT_PHOTOS = re.compile(r"(.*[\s_-])?masks?|segmentation(class|object)", re.IGNORECASE)


@dataclass(frozen=True)
class Layout:
    root: Path
    splits: dict[str, list[Path]]
    """Images by split. A folder that is not split is all "train"."""
    names: tuple[str, ...]
    """Class names from `data.yaml`, if there is one."""
    indexes: Indexes
    is_one_index: bool = False
    """The user gave an index, so label files beside the images do not count."""

    def keep_out(self, out: Path) -> None:
        if out.resolve().is_relative_to(self.root):
            raise InputError(f"{out}: lies inside the data set, which is never written to")

    def name_of(self, path: Path) -> str:
        """A path within the data set, with forward slashes."""
        parts, root = self.indexes.aliases.get(path, path).parts, self.root.parts
        return "/".join(parts[len(root) :]) if parts[: len(root)] == root else path.as_posix()


def find_layout(data: PathLike) -> Layout:
    path = Path(data).resolve()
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
        for _, problem in layout.indexes.problems[:1]:
            is_absent = problem.kind == "missing image"
            raise InputError(
                f"{problem.message} is not there, nor any other image"
                if is_absent
                else problem.message
            )
        raise InputError(f"{data}: holds no images")
    return layout


def _of_index(file: Path) -> Layout:
    root = file.parents[1] if LABEL_FOLDER.fullmatch(file.parent.name) else file.parent
    indexes = Indexes(root, _images_in(_files_under(root)))
    indexes.read([file], is_asked_for=True)
    stated = dict(indexes.splits)
    splits: dict[str, list[Path]] = {}
    for image in indexes.listings:
        splits.setdefault(stated.get(image, "train"), []).append(image)
    return Layout(root, splits, (), indexes, is_one_index=True)


def _of_folder(root: Path, index: DataYaml | None) -> Layout:
    files = _files_under(root)
    indexes = Indexes(root, images := _images_in(files))
    stems = {image.stem.casefold() for image in images}
    indexes.read(
        f
        for f in files
        if f.suffix.lower() in INDEX_SUFFIXES and f.stem.casefold() not in stems
        if f.name not in _RESULTS
    )

    def images_under(folder: Path) -> list[Path]:
        depth = len(folder.parts)
        walked = [image for image in images if image.parts[:depth] == folder.parts]
        return walked or _images_in(_files_under(folder))

    splits = index.splits(images_under) if index else {}
    splits = splits or _named_splits(root, files, stems, indexes)
    if not index and split_named(root.name):  # one split of a larger set, which has the names
        index = DataYaml.within(root.parent)
    return Layout(root, _without_overlap(splits, indexes), index.names if index else (), indexes)


def _files_under(folder: Path) -> list[Path]:
    def is_not_data(path: Path) -> bool:
        is_drawn = path.name == "pictures" and any((path.parent / n).exists() for n in _RESULTS)
        return path != folder and (is_drawn or bool(_NOT_PHOTOS.fullmatch(path.name)))

    return list(walk_files(folder, is_not_data))


def _images_in(files: list[Path]) -> list[Path]:
    return [path for path in files if path.suffix.lower() in IMAGE_SUFFIXES]


def _named_splits(
    root: Path, files: list[Path], stems: set[str], indexes: Indexes
) -> dict[str, list[Path]]:
    """Splits from the indexes, else from folder names, else from lists such as `test.txt`."""
    listed: dict[str, str] = {}
    # trainval.txt comes first, so that train.txt and val.txt refine it.
    for path in sorted(
        _lists(root, files, stems), key=lambda path: (path.stem != "trainval", path)
    ):
        for line in lines_of(path):
            forms = line, PureWindowsPath(line).stem, PureWindowsPath(line.split()[0]).stem
            stem = next(filter(stems.__contains__, map(str.casefold, forms)), "")
            listed[stem] = split_named(path.stem) or "train"
    splits: dict[str, list[Path]] = {}
    for image, split in indexes.splits:
        splits.setdefault(split, []).append(image)
    stated, depth = dict(indexes.splits), len(root.parts)
    for image in dict.fromkeys([*indexes.images, *indexes.listings]):
        if image not in stated:
            parts = indexes.aliases.get(image, image).parts
            folders = parts[depth:-1] if parts[:depth] == root.parts else ()
            split = first_split(folders) or listed.get(image.stem.casefold(), "train")
            splits.setdefault(split, []).append(image)
    return splits


def _lists(root: Path, files: list[Path], stems: set[str]) -> list[Path]:
    named = (path for path in files if path.suffix == ".txt" and split_named(path.stem))
    return [
        path
        for path in named
        if path.parts[-3:-1] == ("ImageSets", "Main")
        or (path.parent == root and path.stem.casefold() not in stems)
    ]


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
