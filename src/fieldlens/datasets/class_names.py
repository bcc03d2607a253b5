"""A data set's classes: the lists that give YOLO's numbers a meaning, and the names in use."""

import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from fieldlens.core.errors import InputError
from fieldlens.core.files import GBK, decode
from fieldlens.datasets.data_yaml import DataYaml
from fieldlens.datasets.formats import yolo
from fieldlens.datasets.formats.labels import Labels, tidy_name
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
    declared = {one.path: one for one in yamls}
    for file in [*declared, *files]:
        if file in declared:
            names = declared[file].names
        else:
            try:
                names = yolo.read_class_names(file)
            except InputError as error:
                return chosen._replace(conflict=Problem.of("unreadable labels", file, error))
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


def name_sources(
    lists: Iterable[ClassList], indexed: dict[str, Path], labels: Sequence[Labels]
) -> dict[str, Path | None]:
    """Every class with the first file to name it: the declared in their order, then the rest."""
    declared: dict[str, Path | None] = {}
    for classes in dict.fromkeys(lists):
        declared |= {name: classes.file for name in classes.names if name not in declared}
    declared |= {name: file for name, file in indexed.items() if name not in declared}
    used = {name: one.file for one in reversed(labels) for name in one.names}
    others = sorted(used.keys() - declared.keys(), key=_numbers_first)
    return declared | {name: used[name] for name in others}


def unsure_encodings(sources: dict[str, Path | None]) -> Iterator[Problem]:
    """The bytes of "Äpfel" in a Western code page are also good GBK, so only the user can tell."""
    first_names = {file: name for name, file in reversed(sources.items()) if not name.isascii()}
    for file, name in first_names.items():
        if file and decode(file.read_bytes(), file).encoding == GBK:
            western = name.encode(GBK, "replace").decode("cp1252", "replace")
            detail = (
                f"has the class {name!r} if its encoding is GBK, or {western!r} if it is Western; "
                f"save it as UTF-8 to settle that"
            )
            yield Problem("unsure encoding", str(file), detail)


def _numbers_first(name: str) -> tuple[float, str, str]:
    return float(name) if name.isdecimal() else math.inf, name.strip(), name


def similar_classes(names: Iterable[str], root: Path) -> list[Problem]:
    """Spaces around a name are dropped, but whether "Pear" is "pear" only the user knows."""
    spellings: dict[str, dict[str, None]] = {}
    for name in names:
        spellings.setdefault("".join(name.casefold().replace("_", " ").split()), {})[name] = None
    return [
        Problem("similar classes", str(root), " and ".join(map(repr, alike)))
        for alike in spellings.values()
        if len(alike) > 1
    ]


def _differ(first: str, second: str, number: int) -> bool:
    """A class that is named by its own number contradicts nothing."""
    return len({tidy_name(name).casefold() for name in (first, second)} - {str(number)}) > 1
