"""Find the files that label many images at once, and the images that they mean."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PureWindowsPath
from typing import Any

from fieldlens.core.errors import InputError
from fieldlens.core.files import shared_depth
from fieldlens.core.images import IMAGE_SUFFIXES
from fieldlens.datasets.archives import scratch_folder
from fieldlens.datasets.formats import cell_counter, coco, cvat, label_studio, labelme, table
from fieldlens.datasets.formats.documents import head_of, is_blank, read_json
from fieldlens.datasets.formats.labels import Entry, Index, Labels
from fieldlens.datasets.paths import (
    PathsByName,
    as_uploaded,
    first_split,
    folded,
    home_of,
    split_named,
    split_of_file,
    upload_named,
)
from fieldlens.datasets.problems import Problem

INDEX_SUFFIXES = ".json", ".xml", ".csv"

_SIGNATURES = {
    ".json": re.compile(
        rb'"(annotations?|annotation_id|images|categories|licenses|shapes|imageData)"'
    ),
    ".xml": re.compile(rb"<annotations[\s>]|" + cell_counter.ROOT_TAG),
}
_NAMED_AS_LABELS = re.compile(r"annotation|label|instances|coco|boxes", re.IGNORECASE)
_OPENING_BYTES = 1024


@dataclass
class Indexes:
    """All that the indexes under `root` say about `images`."""

    root: Path
    images: Sequence[Path]
    labels: dict[Path, list[Labels]] = field(default_factory=dict)
    """Of each image that is listed. Any after the first must agree with it."""
    files: set[Path] = field(default_factory=set)
    """Those that were tried as indexes; a JSON file among them is not one image's own."""
    taken: set[Path] = field(default_factory=set)
    """Those that were read, or that have a problem of their own."""
    splits: list[tuple[Path, str]] = field(default_factory=list)
    names: dict[str, Path] = field(default_factory=dict)
    """The classes that are declared, each with the first file to do so."""
    aliases: dict[Path, Path] = field(default_factory=dict)
    """Where each image that was embedded in a label file would have lain."""
    problems: list[tuple[str | None, Problem]] = field(default_factory=list)
    """Each with its split, so that one split's faults do not stop work on another."""

    def read(self, files: Iterable[Path], *, is_asked_for: bool = False) -> None:
        def split_of(file: Path) -> str | None:
            if is_asked_for:
                return None
            path = file.relative_to(self.root)
            if self._by_name.find(folded(file.stem)) and not split_named(file.stem):
                return first_split(path.parts[:-1])  # `test_plot.csv` is for `test_plot.jpg`
            return split_of_file(path)

        wanted = [file for file in files if is_asked_for or not self._is_an_images_own(file)]
        self.files.update(wanted)
        for file in sorted(wanted, key=lambda file: split_of(file) != "train"):  # its classes lead
            try:
                if index := self._parse(file, is_asked_for):
                    self.taken.add(file)
                    self._take(index, file, split_of(file))
            except InputError as error:
                self.taken.add(file)
                self.problems.append((split_of(file), Problem.of("unreadable labels", file, error)))

    def _is_an_images_own(self, file: Path) -> bool:
        """A VOC or LabelMe file that is named like an image. An index may be named so too."""
        stem, suffix = os.path.splitext(folded(file.name))  # noqa: PTH122 (a third of the time)
        if suffix == ".csv" or not self._by_name.find(stem):
            return False
        try:
            head = head_of(file, _OPENING_BYTES)
            if suffix == ".xml":
                return not _SIGNATURES[suffix].search(head)
            if is_blank(head) or labelme.has_labelme_keys(head):
                return True
            return labelme.has_labelme_keys(head_of(file))
        except OSError:
            return True  # and is reported with that image

    def _parse(self, file: Path, is_asked_for: bool) -> Index | None:
        suffix, head = file.suffix.lower(), head_of(file)
        if is_blank(head) and (is_asked_for or _NAMED_AS_LABELS.search(file.stem)):
            raise InputError(f"{file}: is empty")
        if suffix == ".csv":
            image = file.stem if self._by_name.find(folded(file.stem)) else ""
            return table.read_index(file, is_asked_for=is_asked_for, image=image)
        is_likely = _SIGNATURES[suffix].search(head)
        if is_likely and suffix == ".xml":
            return (cell_counter if cell_counter.ROOT_TAG in head else cvat).read_index(file)
        content = read_json(file) if suffix == ".json" and (is_likely or is_asked_for) else None
        if coco.is_coco(content):
            return coco.read_index(content, file)
        if label_studio.is_label_studio(content):
            return label_studio.read_index(content, file)
        if labelme.is_labelme(content):
            entry = Entry(self._image_of_labelme(content, file), labelme.labels_in(content, file))
            return Index([entry])
        if is_asked_for:
            raise InputError(f"{file}: not COCO, CVAT or Label Studio labels; give the folder")
        return None

    def _image_of_labelme(self, content: Any, file: Path) -> str:
        """For a file with no image of its own name beside it."""
        named = str(content.get("imagePath") or file.stem)
        if not (embedded := labelme.image_in(content, file)):
            return named
        suffix = PureWindowsPath(named).suffix.lower()
        alias = file.with_suffix(suffix if suffix in IMAGE_SUFFIXES else ".jpg")
        image = self._scratch / str(len(self.aliases)) / alias.name
        image.parent.mkdir()
        image.write_bytes(embedded)
        # Saved with its image, under another name: that image is the original.
        if (original := self._locate(named, file, None)) and original.parent == file.parent:
            return str(original)
        self.aliases[image] = alias
        return str(image)

    def _take(self, index: Index, file: Path, file_split: str | None) -> None:
        for name in index.names:
            self.names.setdefault(name, file)
        for entry in index.entries:
            split = first_split([entry.split]) or file_split
            image = self._locate(entry.image, file, split)
            if image:
                self._add(image, entry.labels, split)
            else:
                self.problems.append((split, Problem("missing image", str(file), entry.image)))
        home = home_of(file)
        for entry in index.implied:
            path = PureWindowsPath(entry.image)
            # Frames of other videos have the same names, so only those near the file are meant.
            near = [one for one in self._by_name.find(path.name) if one.is_relative_to(home)]
            if len(near) > 1 or (near and entry.split):
                near = [one for one in near if one.parent.name == path.parent.name]
            if len(near) == 1 and near[0] not in self.labels:
                split = first_split([entry.split]) or file_split
                self._add(near[0], entry.labels, split)

    def _add(self, image: Path, labels: Labels, split: str | None) -> None:
        if image in self.labels and not self.labels[image][0].is_pending:
            self.labels[image].append(labels)
        else:
            self.labels[image] = [labels]
        # trainval also lists what train and val do, so it decides nothing.
        if split and "trainval" not in labels.file.stem.lower():
            self.splits.append((image, split))

    def _locate(self, name: str, file: Path, split: str | None) -> Path | None:
        """The image that shares most of the path's end; then the nearest to the file."""
        parts = [folded(part) for part in PureWindowsPath(name).parts] or [""]
        upload = upload_named(parts[-1])
        found = self._by_name.find(parts[-1])
        if upload and not found:
            found = self._by_name.find(upload, key=as_uploaded)
            found = found or self._by_name.find(Path(upload).stem, key=as_uploaded)
        if len(found) != 1:
            direct = Path(os.path.normpath(file.parent / name.replace("\\", "/")))
            if direct.suffix.lower() in IMAGE_SUFFIXES and os.path.isfile(direct):  # noqa: PTH113
                return direct
        found = found or self._by_name.find(PureWindowsPath(parts[-1]).stem)
        if len(found) < 2:
            return found[0] if found else None

        def fitness(image: Path) -> tuple[int, bool, int]:
            own = [folded(part) for part in image.parts]
            ending = shared_depth([own[::-1], parts[::-1]])
            is_in_split = first_split(image.relative_to(self.root).parts[:-1]) == split
            return ending, is_in_split, shared_depth([image.parts, file.parts])

        best, second = sorted(found, key=fitness, reverse=True)[:2]
        if fitness(best) == fitness(second):
            raise InputError(f"{file}: {name} could be {best} or {second}")
        return best

    @cached_property
    def _by_name(self) -> PathsByName:
        return PathsByName(self.images)

    @cached_property
    def _scratch(self) -> Path:
        return scratch_folder()
