"""Find the files that label many images at once, and the images that they mean."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

from fieldlens.core.errors import InputError
from fieldlens.core.files import shared_depth
from fieldlens.core.images import IMAGE_SUFFIXES
from fieldlens.datasets.archives import scratch_folder
from fieldlens.datasets.formats import coco, cvat, label_studio, labelme, table
from fieldlens.datasets.formats.marks import Entry, Index, Marks
from fieldlens.datasets.formats.parsing import head_of, read_json
from fieldlens.datasets.problems import Problem
from fieldlens.datasets.split_names import first_split

INDEX_SUFFIXES = ".json", ".xml", ".csv"

_TELLTALES = {
    ".json": re.compile(
        rb'"(annotations?|annotation_id|images|categories|licenses|shapes|imageData)"'
    ),
    ".xml": re.compile(rb"<annotations[\s>]"),
}
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")


class Listing(NamedTuple):
    """What an index says of one image."""

    file: Path
    format: str
    marks: Marks | None


@dataclass
class Indexes:
    """All that the indexes under `root` say about `images`."""

    root: Path
    images: Sequence[Path]
    listings: dict[Path, Listing] = field(default_factory=dict)
    splits: list[tuple[Path, str]] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    aliases: dict[Path, Path] = field(default_factory=dict)
    """Where each image that was embedded in a label file would have lain."""
    problems: list[tuple[str | None, Problem]] = field(default_factory=list)
    """Each with its split, so that one split's faults do not stop work on another."""

    def read(self, files: Iterable[Path], *, is_asked_for: bool = False) -> None:
        def split_of(file: Path) -> str | None:
            words = [*file.relative_to(self.root).parts[:-1], *re.split(r"[\s._-]+", file.stem)]
            return None if is_asked_for else first_split(reversed(words))

        for file in sorted(files, key=lambda file: split_of(file) != "train"):  # its classes lead
            try:
                if index := self._parse(file, is_asked_for):
                    self._take(index, file, split_of(file))
            except InputError as error:
                self.problems.append((split_of(file), Problem.of("unreadable labels", file, error)))

    def _parse(self, file: Path, is_asked_for: bool) -> Index | None:
        suffix = file.suffix.lower()
        if suffix == ".csv":
            return table.read_index(file, is_asked_for=is_asked_for)
        is_likely = _TELLTALES[suffix].search(head_of(file))
        if is_likely and suffix == ".xml":
            return cvat.read_index(file)
        content = read_json(file) if suffix == ".json" and (is_likely or is_asked_for) else None
        if coco.is_coco(content):
            return coco.read_index(content, file)
        if label_studio.is_label_studio(content):
            return label_studio.read_index(content, file)
        if labelme.is_labelme(content):
            entry = Entry(self._image_of_labelme(content, file), labelme.marks_in(content, file))
            return Index("labelme", [entry])
        if is_asked_for:
            raise InputError(f"{file}: not COCO, CVAT or Label Studio labels; give the folder")
        return None

    def _image_of_labelme(self, content: dict[str, Any], file: Path) -> str:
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
        self.names += index.names
        for entry in index.entries:
            split = first_split([entry.split]) or file_split
            image = self._locate(entry.image, file, split)
            if image is None:
                self.problems.append((split, Problem("missing image", str(file), entry.image)))
                continue
            earlier = self.listings.get(image)
            if earlier and earlier.marks and entry.marks and _differ(earlier.marks, entry.marks):
                raise InputError(
                    f"{file}: labels {image.name} otherwise than {earlier.file} does; give the "
                    f"one to use as the data, or remove the other"
                )
            if not (earlier and earlier.marks):
                self.listings[image] = Listing(file, index.format, entry.marks)
            # trainval also lists what train and val do, so it decides nothing.
            if split and "trainval" not in file.stem.lower():
                self.splits.append((image, split))

    def _locate(self, name: str, file: Path, split: str | None) -> Path | None:
        """The image that shares most of the path's end; then the nearest to the file."""
        parts = [_folded(part) for part in PureWindowsPath(name).parts] or [""]
        bare = _UPLOAD_PREFIX.sub("", parts[-1])
        found = self._by_name.get(parts[-1]) or self._by_name.get(bare, [])
        if len(found) != 1:
            direct = Path(os.path.normpath(file.parent / name.replace("\\", "/")))
            if direct.suffix.lower() in IMAGE_SUFFIXES and os.path.isfile(direct):  # noqa: PTH113
                return direct
        found = found or self._by_name.get(PureWindowsPath(bare).stem, [])
        if len(found) < 2:
            return found[0] if found else None

        def fitness(image: Path) -> tuple[int, bool, int]:
            own = [_folded(part) for part in image.parts]
            ending = shared_depth([own[::-1], parts[::-1]])
            is_in_split = first_split(image.relative_to(self.root).parts[:-1]) == split
            return ending, is_in_split, shared_depth([image.parts, file.parts])

        best, second = sorted(found, key=fitness, reverse=True)[:2]
        if fitness(best) == fitness(second):
            raise InputError(f"{file}: {name} could be {best} or {second}")
        return best

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        found = defaultdict(list)
        for image in self.images:
            found[_folded(image.name)].append(image)
            found[_folded(image.stem)].append(image)
        return found

    @cached_property
    def _scratch(self) -> Path:
        return scratch_folder()


def _folded(name: str) -> str:
    """Windows ignores case, and a Mac splits accents from their letters."""
    return unicodedata.normalize("NFC", name.casefold())


def _differ(first: Marks, second: Marks) -> bool:
    """Beyond the rounding that two exports of the same labels may have."""
    ours, theirs = (sorted(zip(marks.names, marks.boxes, strict=True)) for marks in (first, second))
    return len(ours) != len(theirs) or not all(
        any(
            name == other and max(abs(a - b) for a, b in zip(box, like, strict=True)) <= 1
            for other, like in theirs
        )
        for name, box in ours
    )
