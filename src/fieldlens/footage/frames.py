"""What all footage has in common, and a folder of images as footage."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import NamedTuple, Protocol, TypeVar

from fieldlens.core.arrays import Pixels
from fieldlens.core.errors import InputError
from fieldlens.core.images import PhotoFile
from fieldlens.core.parallel import map_ahead, usable_cores
from fieldlens.core.tags import capture_time

Item = TypeVar("Item")
Result = TypeVar("Result")

USUAL_RATE = 30.0


class Frame(NamedTuple):
    number: int
    """From 0. Those that a live source dropped are skipped."""
    image: Pixels
    seconds: float | None = None
    """Since the first frame."""
    captured: str | None = None
    """ISO 8601."""
    progress: float = 0.0

    def name_in(self, footage_name: str) -> str:
        return f"{footage_name}/{self.number:06}"


class Footage(Protocol):
    """Upright RGB frames. Iterating raises `InputError` where the rest cannot be read."""

    rate: float
    """Frames a second, known once the first has come."""
    is_live: bool

    def __iter__(self) -> Iterator[Frame]: ...


class FrameFolder:
    """Images in the order of the numbers in their names, so that 9.jpg is before 10.jpg."""

    rate, is_live = USUAL_RATE, False

    def __init__(self, paths: Iterable[Path]) -> None:
        self._paths = sorted(paths, key=_by_number)

    def __iter__(self) -> Iterator[Frame]:
        size = PhotoFile(self._paths[0]).size

        def read(number: int) -> Frame:
            photo = PhotoFile(self._paths[number])
            if photo.size != size:
                raise InputError(f"{photo.path}: is not {size[0]}x{size[1]}, as the first frame is")
            progress = (number + 1) / len(self._paths)
            return Frame(number, photo.pixels(), None, capture_time(photo), progress)

        return map_ahead(read, range(len(self._paths)), workers=1)


def map_frames(
    work: Callable[[Item], Result], items: Iterable[Item], footage: Footage
) -> Iterator[Result]:
    """Recorded frames are worked on ahead. A live one is taken only when its turn has come."""
    return map(work, items) if footage.is_live else map_ahead(work, items, usable_cores())


def until_stopped(footage: Footage) -> AbstractContextManager[None]:
    """Ctrl-C is the ordinary end of live footage."""
    return suppress(KeyboardInterrupt) if footage.is_live else nullcontext()


def _by_number(path: Path) -> list[str | float]:
    # Decimals count as one number, since frames are often named by their time.
    parts = re.split(r"(\d+(?:\.\d+)?)", path.as_posix().casefold())
    return [float(part) if place % 2 else part for place, part in enumerate(parts)]
