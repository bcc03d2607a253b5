"""Files that no reader took, and that may be why some images have no labels."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path

from fieldlens.core.drawn_files import written_by_jobs
from fieldlens.datasets.formats import yolo
from fieldlens.datasets.formats.documents import head_of, is_blank
from fieldlens.datasets.layout import Layout
from fieldlens.datasets.paths import PathsByName, first_split, folded, split_named, split_of_file
from fieldlens.datasets.problems import Problem

_TABLE = "save it as CSV, with columns such as image, class, xmin, ymin, xmax, ymax"
_OTHER = "is not in a format that is read; export COCO, VOC or YOLO labels"
_TEXT_CAUSES = {
    ".json": "is not COCO, LabelMe or Label Studio JSON",
    ".xml": "is not CVAT or Cell Counter XML, nor VOC beside its image or in a labels folder",
    ".txt": "is not a YOLO file beside its image or in a folder called labels",
    ".csv": "needs columns such as image, class, xmin, ymin, xmax, ymax (or x, y), and no score",
    ".tsv": _TABLE,
    **dict.fromkeys((".jsonl", ".ndjson", ".geojson", ".manifest"), _OTHER),
}
_CAUSES = {
    **_TEXT_CAUSES,
    **dict.fromkeys((".xlsx", ".xls", ".ods"), _TABLE),
    **dict.fromkeys((".shp", ".gpkg", ".kml", ".mat", ".tfrecord", ".record", ".parquet"), _OTHER),
    **dict.fromkeys((".zip", ".rar", ".7z"), "is an archive; unpack it if it holds the labels"),
}
_PROSE = re.compile(r"(readme|licen[cs]e|credit|copying|notice|requirements)", re.IGNORECASE)
_ROW_OF_NUMBERS = re.compile(rb"(^|[\s,;])(-?[\d.][\d.,e-]{0,30}[ \t,;]+){3}-?[\d.]")
_LABEL_WORDS = re.compile(rb"(?i)annotation|bbox|bndbox|x_?min|shapes|imageData|regions|points")
_SCORE = re.compile(rb"(?i)\b(score|conf|confidence)\b")


def looks_like_labels(file: Path) -> bool:
    """Of any tool, read or not. An empty file may stand for no objects."""
    if file.suffix.lower() not in _TEXT_CAUSES or not file.is_file():
        return False
    head = head_of(file)
    signature = _ROW_OF_NUMBERS if file.suffix.lower() == ".txt" else _LABEL_WORDS
    return is_blank(head) or signature.search(head) is not None


class UnreadFiles:
    def __init__(self, layout: Layout, taken: Collection[Path]) -> None:
        self._root = layout.root
        results = {file for job in layout.jobs for file in written_by_jobs(job)}
        self._files = [
            file
            for file in layout.files
            if file.suffix.lower() in _CAUSES and file not in taken and file not in results
            if file not in layout.indexes.taken and not _is_known(file)
        ]
        self._by_name = PathsByName(self._files)

    def named_like(self, image: Path, split: str) -> Path | None:
        """A file that seems to hold this image's labels, which is then not empty."""
        stems = folded(image.stem), folded(image.name)
        files = (file for stem in stems for file in self._by_name.find(stem, ("stem",)))
        for file in files:
            is_in_split = first_split(file.relative_to(self._root).parts[:-1]) in (None, split)
            if is_in_split and looks_like_labels(file):
                return file
        return None

    def problems(self, split: str, *, only_likely: bool) -> Iterator[Problem]:
        for file in self._files:
            is_in_split = split_of_file(file.relative_to(self._root)) in (None, split)
            if is_in_split and (not only_likely or _is_likely(file)):
                yield problem_of(file)


def problem_of(file: Path) -> Problem:
    is_empty = file.suffix.lower() != ".txt" and file.is_file() and is_blank(head_of(file))
    cause = "is empty" if is_empty else _CAUSES[file.suffix.lower()]
    return Problem("unread labels", str(file), cause)


def _is_known(file: Path) -> bool:
    """A list of classes or of a split's images, or prose."""
    is_list = file.suffix == ".txt" and split_named(file.stem) and not looks_like_labels(file)
    return bool(is_list or file.name.lower() in yolo.CLASS_FILES or _PROSE.match(file.name))


def _is_likely(file: Path) -> bool:
    """An index of some other format, rather than a detector's results or one image's file."""
    if file.suffix.lower() in (".txt", ".xml") or not looks_like_labels(file):
        return False
    head = head_of(file)
    return not is_blank(head) and not _SCORE.search(head)
