"""Find the label files that are named like each image, and the class lists near them."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath

from fieldlens.core.errors import InputError
from fieldlens.core.files import shared_depth
from fieldlens.datasets.formats import labelme, voc, yolo
from fieldlens.datasets.formats.documents import head_of
from fieldlens.datasets.layout import Layout
from fieldlens.datasets.paths import (
    IMAGE_FOLDER,
    LABEL_FOLDER,
    PathsByName,
    as_uploaded,
    folded,
    top_of,
    upload_named,
)
from fieldlens.datasets.unread import looks_like_labels

_MOST_TRUSTED_FIRST = "xml", "txt", "json"
"""VOC names its classes where YOLO does not, and YOLO's are the ones that were trained on."""


@dataclass
class Claims:
    """Whose the files of one folder are."""

    files: dict[Path, list[Path]] = field(default_factory=dict)
    """By image."""
    denied: dict[Path, str] = field(default_factory=dict)
    """Why the file that is named like an image is not taken for its labels."""
    orphans: list[Path] = field(default_factory=list)
    """Label files of no image."""
    contested: list[Path] = field(default_factory=list)


class LabelFiles:
    def __init__(self, layout: Layout) -> None:
        self._layout, self._top = layout, top_of(layout.root)
        self._listed: dict[Path, list[str]] = {}
        self._inner: dict[Path, list[Path]] = {}
        self._lists: dict[Path, list[Path]] = {}
        self._claims: dict[Path, Claims] = {}
        every_image = [image for some in layout.splits.values() for image in some]
        self._all = PathsByName(every_image)
        self.folders: dict[Path, list[Path]] = {}
        """For each folder of images, where its labels may lie, likeliest first."""
        self._images: defaultdict[Path, list[Path]] = defaultdict(list)
        for images in by_folder(every_image):
            folder = images[0].parent
            self.folders[folder] = [] if layout.is_one_index else self._label_folders(folder)
            for label_folder in self.folders[folder]:
                self._images[label_folder] += images

    def claims(self, image_folder: Path) -> list[Claims]:
        for folder in self.folders[image_folder]:
            if folder not in self._claims:
                self._claims[folder] = self._claims_in(folder)
        return [self._claims[folder] for folder in self.folders[image_folder]]

    def accounted_for(self) -> set[Path]:
        """Every file that is some image's, or that is reported for being none's."""
        found: set[Path] = set()
        for image_folder in self.folders:
            for claims in self.claims(image_folder):
                found.update(claims.orphans, claims.contested, *claims.files.values())
        return found

    def class_files(self, image_folder: Path) -> Iterator[Path]:
        """Those beside its labels, and then those further up in the data set."""
        folders = self.folders[image_folder]
        if not folders:
            return
        above = [up for folder in folders for up in folder.parents if up.is_relative_to(self._top)]
        for folder in dict.fromkeys([*folders, *above, self._layout.root]):
            if folder not in self._lists:
                found = {name.lower(): name for name in self._names_in(folder)}
                self._lists[folder] = [folder / found[n] for n in yolo.CLASS_FILES if n in found]
            yield from filter(Path.is_file, self._lists[folder])

    def _label_folders(self, folder: Path) -> list[Path]:
        # A linked folder's labels lie beside the link, or else beside what it points to.
        twins = self._twins(folder) or self._twins(folder.resolve())
        return list(dict.fromkeys([*twins, folder, *self._labels_in(folder)]))

    def _twins(self, folder: Path) -> list[Path]:
        """The same path, with a label folder in place of an image folder."""
        swaps = [one for one in (folder, *folder.parents) if IMAGE_FOLDER.fullmatch(one.name)]
        twins = [
            labels / folder.relative_to(swapped)
            for swapped in swaps
            for labels in self._labels_in(swapped.parent)
        ]
        if self._layout.root in folder.parents:
            beside = self._labels_in(folder.parent)
            twins += [labels / folder.name for labels in beside] + beside
        return [twin for twin in twins if twin.is_dir()]

    def _labels_in(self, folder: Path) -> list[Path]:
        if folder not in self._inner:
            names = filter(LABEL_FOLDER.fullmatch, self._names_in(folder))
            self._inner[folder] = [folder / name for name in names if (folder / name).is_dir()]
        return self._inner[folder]

    def _names_in(self, folder: Path) -> list[str]:
        if folder not in self._listed:
            try:
                names = os.listdir(folder)  # noqa: PTH208 (a tenth of the time)
            except OSError:  # as a folder above the data set may be closed to us
                names = []
            self._listed[folder] = sorted(name for name in names if not name.startswith("."))
        return self._listed[folder]

    def _claims_in(self, folder: Path) -> Claims:
        claims, images = Claims(), PathsByName(self._images[folder])
        names = self._names_in(folder)
        present, indexes = set(names), self._layout.indexes
        for name in names:
            stem, _, suffix = name.rpartition(".")
            if suffix.lower() not in _MOST_TRUSTED_FIRST:
                continue
            file = folder / name
            if file in (indexes.files if suffix.lower() == "json" else indexes.taken):
                continue
            owners = images.find(stem, ("stem",), key=str) or images.find(folded(stem), ("stem",))
            if len(owners) > 1:
                owners = [image for image in owners if f"{image.name}.{suffix}" not in present]
            if not owners and (others := _by_other_name(images, stem)):
                owners = others if looks_like_labels(file) else []
            if len(owners) > 1:
                owners = _settle(file, owners, claims)
            elif (
                not owners and not self._all.find(folded(stem), ("stem",)) and self._is_orphan(file)
            ):
                claims.orphans.append(file)
            for image in owners:
                claims.files.setdefault(image, []).append(file)
        return claims

    def _is_orphan(self, file: Path) -> bool:
        """JSON is the indexes' business, and beside the images text may be anything."""
        if file.suffix.lower() == ".xml":
            return re.search(rb"<annotation[\s>]", head_of(file)) is not None
        if file.parent in self.folders or file.name.lower() in yolo.CLASS_FILES:
            return False
        return file.suffix.lower() == ".txt"


def _by_other_name(images: PathsByName, stem: str) -> list[Path]:
    """For `a.jpg.txt`, or a file that is named after Label Studio's upload."""
    found = images.find(folded(stem), ("name",))
    if not found and (upload := upload_named(stem)):
        return images.find(upload, ("stem",), as_uploaded)
    return found


def by_folder(images: list[Path]) -> list[list[Path]]:
    found = defaultdict(list)
    for image in images:
        found[image.parts[:-1]].append(image)
    return sorted(found.values(), key=lambda some: str(some[0].parent))


def most_trusted_first(files: list[Path]) -> list[Path]:
    """Of several files of one image, less any caption or camera's notes among them."""
    if len(files) < 2:
        return files
    labels = list(filter(looks_like_labels, files)) or files
    return sorted(labels, key=lambda file: _MOST_TRUSTED_FIRST.index(file.suffix.lower()[1:]))


def _settle(file: Path, images: list[Path], claims: Claims) -> list[Path]:
    """Which of several images a file is for: the one that it names, or else none."""
    claims.contested.append(file)
    named = [folded(part) for part in reversed(PureWindowsPath(_image_named(file)).parts)]
    depths = [shared_depth([named, [folded(p) for p in image.parts[::-1]]]) for image in images]
    best = max(depths)
    owners = [image for image, depth in zip(images, depths, strict=True) if depth == best]
    if len(owners) == 1:
        why = f"{file.name} is for {owners[0].name}"
    else:
        why = f"{file.name} could be for {owners[0]} or {owners[1]}; rename or remove one"
        owners = []
    claims.denied |= {image: why for image in images if image not in owners}
    return owners


def _image_named(file: Path) -> str:
    try:
        match file.suffix.lower():
            case ".xml":
                return voc.image_named(file)
            case ".json":
                return labelme.image_named(file)
    except (InputError, OSError):
        pass  # a file that cannot be read names no image
    return ""
