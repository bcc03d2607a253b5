"""Every patch of some photos and mosaics, with what a detector expects in it."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from fieldlens.core.arrays import Flags
from fieldlens.core.boxes import as_boxes
from fieldlens.core.detections import Detections
from fieldlens.core.errors import InputError
from fieldlens.core.files import PathLike
from fieldlens.core.images import PhotoFile
from fieldlens.core.output_folder import OutputFolder
from fieldlens.core.views import Window
from fieldlens.footage import Footage
from fieldlens.jobs.remote import PhotoResult, PhotoStep
from fieldlens.jobs.runner import FrameResult, run_job
from fieldlens.jobs.sources import Sources
from fieldlens.runtime import Model
from fieldlens.runtime.predictor import Predictor
from fieldlens.totals.grid import cut_up, patch_side

if TYPE_CHECKING:
    from fieldlens.jobs.survey import Survey
    from fieldlens.maps.mosaic import Patch

COMMAND = "estimate"

_COARSE_CELL = 100.0
"""In metres. No density raster is written."""


@dataclass
class Census:
    """Parallel lists, with an entry for each patch."""

    images: list[str] = field(default_factory=list)
    windows: list[Window] = field(default_factory=list)
    expected: list[float] = field(default_factory=list)

    def within(self, name: str) -> Flags:
        """The patches of an image, or of a folder."""
        prefix = name.replace("\\", "/").strip("/") + "/"
        return np.array([f"{image}/".startswith(prefix) for image in self.images])


def refuse_video(name: str) -> NoReturn:
    raise InputError(f"{name}: a video shows each object many times; use `fieldlens count`")


def take_census(
    sources: Sources, detector: Any, scale: float | None, only: str | None, out: PathLike
) -> Census:
    """`only` names the one class to count. `out` lets a stopped job resume."""
    is_calibrated = isinstance(detector, Model) and detector.info.calibration is not None
    predictor = Predictor(detector, detector.faintest if is_calibrated else None, scale)
    if only is not None and only not in predictor.names:
        raise InputError(
            f"the model has no class {only!r}; choose from {', '.join(predictor.names)}"
        )
    task = _CensusTask(predictor, (COMMAND, scale, only), is_calibrated, only)
    if unreadable := run_job(task, sources, out, cell=_COARSE_CELL):
        raise InputError(f"a total needs every image; mend or remove {unreadable[0]}")
    return task.census


@dataclass
class _CensusTask:
    predictor: Predictor
    options: object
    is_calibrated: bool
    only: str | None
    census: Census = field(default_factory=Census)

    command = COMMAND
    results: Sequence[str] = ()
    drawn: Sequence[str] = ()
    workers = 1
    map_ending = "-estimate"
    map_bands: Sequence[str] = ()

    def __post_init__(self) -> None:
        self.on_photo: PhotoStep = self._cut_photo

    @contextmanager
    def writing(self, output: OutputFolder) -> Iterator[None]:
        yield

    def add_photo(self, name: str, _path: Path, record: Any) -> None:
        for (x1, y1, x2, y2), expected in record:
            self.census.images.append(name)
            self.census.windows.append((x1, y1, x2, y2))
            self.census.expected.append(expected)

    def add_footage(self, name: str, footage: Footage) -> Generator[FrameResult, None, None]:
        refuse_video(name)

    def add_mosaic(self, name: str, survey: "Survey") -> None:
        def cut(patch: "Patch", core: Window) -> list[Any]:
            found, (x, y) = survey.detect(patch), patch.origin
            found = found.with_boxes(found.xyxy + as_boxes([x, y, x, y]))
            return [
                ((x1, y1, x2, y2), expected)
                for (x1, y1, x2, y2), expected in self._cut(core, found, survey.scale)
                if patch.is_valid[y1 - y : y2 - y, x1 - x : x2 - x].any()
            ]

        for _, record in survey.map(cut):
            self.add_photo(name, survey.mosaic.path, record)

    def _cut_photo(self, predictor: Predictor, photo: PhotoFile) -> PhotoResult:
        found, scale = predictor.with_scale(photo)
        return PhotoResult(self._cut((0, 0, *photo.size), found, scale), {})

    def _cut(self, window: Window, found: Detections, scale: float | None) -> list[Any]:
        model = self.predictor.model
        if self.only is not None:
            found = found[found.class_ids == self.predictor.names.index(self.only)]
        side = patch_side(model.info.sizes.object_size / scale if model and scale else 0)
        chances = found.scores if self.is_calibrated else np.ones(len(found))
        return list(cut_up(window, side, found.xyxy, chances))
