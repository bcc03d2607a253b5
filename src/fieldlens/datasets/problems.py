"""What can be wrong with a data set."""

import logging
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

log = logging.getLogger(__name__)

FAULTS = {
    "unreadable image": "images that cannot be read are left out",
    "missing image": "labels whose image is missing are left out",
    "unreadable labels": "label files that cannot be read, or that disagree",
    "unread labels": "files that may hold labels, but that were not read",
    "unlabelled": "images with no labels are left out; an empty .txt file marks one as empty",
    "duplicate box": "objects that are labelled twice",
    "similar classes": "class names that differ only by case or spaces",
    "untrainable": "data that `train` refuses",
    "class not in train": "classes that are scored but cannot be learnt",
}
DOUBTS = {
    "taken as empty": "images with no label file are taken as empty",
    "not a box": "shapes that mark no object, such as lines and keypoints, are left out",
    "several annotations": "images labelled more than once have their latest labels read",
    "listed twice": "images listed in two splits are kept in one",
    "past the edge": "boxes that reach well past the image are cut to it",
    "unsure rotation": "photos that EXIF turns, whose labels do not tell which way they were seen",
    "unsure encoding": "class names from files that are not UTF-8 are read as Chinese (GBK)",
    "sliver": "boxes under 2 px across, or over 20 times as long as wide",
    "unused class": "classes that are named but never labelled",
    "retake": "images that show the same scene as one in another split",
}
"""A doubt may well be as it should."""
DESCRIPTIONS = FAULTS | DOUBTS


class Problem(NamedTuple):
    kind: str
    file: str
    detail: str = ""

    @property
    def message(self) -> str:
        separator = "" if self.detail[:1] in ",:" else ": "
        return f"{self.file}{separator}{self.detail}"

    @property
    def is_fault(self) -> bool:
        return self.kind in FAULTS

    @staticmethod
    def of(kind: str, file: object, error: object) -> "Problem":
        """From an error whose message begins with the file."""
        return Problem(kind, str(file), str(error).removeprefix(str(file)))


def by_kind(problems: Iterable[Problem]) -> dict[str, list[Problem]]:
    """Faults first."""
    found = defaultdict(list)
    for problem in problems:
        found[problem.kind].append(problem)
    return {kind: found[kind] for kind in DESCRIPTIONS if kind in found}


def summary(problems: list[Problem], shown: int = 3) -> str:
    """Of problems of one kind."""
    lines = [problem.message for problem in problems[:shown]]
    if len(problems) > shown:
        lines.append("...")
    return "\n  ".join([f"{DESCRIPTIONS[problems[0].kind]} ({len(problems)}):", *lines])


def report(problems: Iterable[Problem]) -> None:
    for kind, some in by_kind(problems).items():
        log.log(logging.INFO if kind == "taken as empty" else logging.WARNING, summary(some))
