"""What the numbers in a folder's YOLO files mean: every list of classes that applies must agree."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from fieldlens.core.errors import InputError
from fieldlens.datasets.data_yaml import DataYaml
from fieldlens.datasets.formats import yolo
from fieldlens.datasets.formats.marks import tidy_name
from fieldlens.datasets.problems import Problem


class ClassList(NamedTuple):
    file: Path | None = None
    names: tuple[str, ...] = ()
    keypoint_values: int = 0
    """How many numbers follow each box, in a pose data set."""
    conflict: Problem | None = None
    """Why its numbers cannot be trusted."""


def class_list(yamls: Sequence[DataYaml], files: Iterable[Path]) -> ClassList:
    """The first list with names, checked against all the others."""
    keypoint_values = next(filter(None, (one.keypoint_values for one in yamls)), 0)
    chosen = ClassList(keypoint_values=keypoint_values)
    for file, names in _lists(yamls, files):
        if isinstance(names, InputError):
            return chosen._replace(conflict=Problem.of("unreadable labels", file, names))
        if not chosen.names:
            chosen = chosen._replace(file=file, names=names)
        # LabelImg's list grows as labelling goes on, so one may be the start of the other.
        for number, (ours, theirs) in enumerate(zip(chosen.names, names, strict=False)):
            if _differ(ours, theirs, number):
                detail = (
                    f"class {number} is {theirs!r}, but {ours!r} in {chosen.file}; correct or "
                    f"remove the list that the labels were not made with"
                )
                return chosen._replace(conflict=Problem("unreadable labels", str(file), detail))
    return chosen


def _lists(
    yamls: Sequence[DataYaml], files: Iterable[Path]
) -> Iterator[tuple[Path, tuple[str, ...] | InputError]]:
    yield from ((one.path, one.names) for one in yamls)
    for file in files:
        try:
            yield file, yolo.read_class_names(file)
        except InputError as error:
            yield file, error


def _differ(first: str, second: str, number: int) -> bool:
    """A class that is named by its own number contradicts nothing."""
    return len({tidy_name(name).casefold() for name in (first, second)} - {str(number)}) > 1
