"""A model or any other detector at work on one job, with that job's options and choice of scale."""

import os
import uuid
from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias, TypeVar

from fieldlens.core.arrays import Pixels
from fieldlens.core.detections import Detections, Detector
from fieldlens.core.errors import InputError
from fieldlens.core.files import PathLike, fingerprint
from fieldlens.core.images import ImageLike, Photo, PhotoArray, as_photo
from fieldlens.core.parallel import map_ahead
from fieldlens.runtime.model import Findings, Model, check_options, load
from fieldlens.runtime.model_file import USUAL_THRESHOLD, weights_file
from fieldlens.runtime.scale import ScaleChooser

DetectorLike: TypeAlias = PathLike | Model | Detector | None
"""A model, its path, any function from an RGB array to `Detections`, or None for `fruit`."""
Item = TypeVar("Item")
Opened = TypeVar("Opened", bound=Photo)
Result = TypeVar("Result")

_UNKNOWN_REACH = 256


class Predictor:
    """Gives what the detector counts or, with `conf` or a `share` of its threshold, all from there.

    Threads may share it, except for `scale_for_frame`.
    """

    def __init__(
        self,
        detector: DetectorLike,
        conf: float | None = None,
        scale: float | None = None,
        share: float = 1.0,
    ) -> None:
        check_options(conf, scale)
        if detector is None or isinstance(detector, str | os.PathLike):
            detector = load(detector)
        self.detector, self.conf, self.scale = detector, conf, scale
        self.model = detector if isinstance(detector, Model) else None
        self.names: list[str] = list(getattr(detector, "names", []))
        self.threshold = getattr(detector, "threshold", USUAL_THRESHOLD) if conf is None else conf
        self._floor = conf if share == 1 else self.share_of_threshold(share)
        self._scales = None
        if self.model and not scale:
            self._scales = ScaleChooser(self.model.info.sizes, self.model.confident_at)

    def __call__(self, image: ImageLike, scale: float | None = None) -> Detections:
        if self.model:
            return self.model(image, conf=self._floor, scale=scale or self.scale)
        found = self.detector(as_photo(image).pixels())
        return found[found.scores >= (self.threshold if self._floor is None else self._floor)]

    def with_scale(
        self, image: ImageLike, scale: float | None = None
    ) -> tuple[Detections, float | None]:
        if self.model:
            return self.model.detect(as_photo(image), self._floor, scale or self.scale)
        return self(image), None

    def examine(self, image: ImageLike) -> Findings:
        if self.model:
            return self.model.examine(image, conf=self._floor, scale=self.scale)
        return Findings(self(image), None, None)

    def is_unfamiliar(self, image: Pixels, scale: float | None, found: Detections) -> bool | None:
        """For a frame or a part of a mosaic, in which `found` was found at `scale`."""
        if not (self.model and scale):
            return None
        return self.model.is_unfamiliar(PhotoArray(image), scale, found)

    def share_of_threshold(self, share: float) -> float:
        return self.model.fainter(self.threshold, share) if self.model else share * self.threshold

    def map(
        self,
        work: Callable[[Opened], Result],
        items: Iterable[Item],
        opener: Callable[[Item], Opened],
        least_workers: int = 1,
    ) -> Iterator[Result | InputError]:
        """`work(photo)` for each item, in order, or why that is unreadable.

        A model's photos are worked on by several threads. Another detector may not bear that.
        """

        def attempt(item: Item) -> Result | InputError:
            try:
                return work(opener(item))
            except InputError as error:
                return error

        workers = max(self.model.streams + 1, least_workers) if self.model else 1
        return map_ahead(attempt, items, workers)

    def scale_for_frame(self, frame: Pixels) -> float | None:
        return self._scales.for_frame(PhotoArray(frame)) if self._scales else self.scale

    def scale_for_mosaic(self, samples: Iterable[Pixels]) -> float:
        if self._scales:
            return self._scales.for_mosaic(map(PhotoArray, samples))
        return self.scale or 1.0

    def reach(self, scale: float) -> float:
        """The side of the largest object that it finds, in the image's pixels."""
        if not self.model:
            return _UNKNOWN_REACH
        return self.model.info.sizes.reach * self.model.info.sizes.zoom_out / scale

    def class_name(self, class_id: int) -> str:
        return self.names[class_id] if self.names else str(class_id)

    def identity(self) -> object:
        """What tells a stopped job that it has the same model. Only a model's file can."""
        file = self.model.path if self.model else None
        if file and file.exists():
            return [fingerprint(file), fingerprint(weights_file(file))]
        return uuid.uuid4().hex
