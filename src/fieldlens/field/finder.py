"""A model or any other detector, behind one call."""

import os
import uuid
from collections.abc import Iterable
from typing import TypeAlias

from fieldlens.core.arrays import Pixels
from fieldlens.core.detections import Detections, Detector
from fieldlens.core.files import PathLike, fingerprint
from fieldlens.core.images import ImageLike, PhotoArray, as_photo
from fieldlens.runtime import Model, load
from fieldlens.runtime.model import check_options
from fieldlens.runtime.model_file import USUAL_THRESHOLD, weights_file
from fieldlens.runtime.probing import ScaleProbe

DetectorLike: TypeAlias = PathLike | Model | Detector | None
"""A model, its path, any function from an RGB array to `Detections`, or None for `fruit`."""

_UNKNOWN_REACH = 256
_OBJECTS_TO_BE_SURE, _FRAMES_BETWEEN_PROBES = 60, 30


def identify(detector: object) -> object:
    """What tells a stopped job that it has the same model. Only a model's file can."""
    file = detector.path if isinstance(detector, Model) else None
    if file and file.exists():
        return [fingerprint(file), fingerprint(weights_file(file))]
    return uuid.uuid4().hex


class Finder:
    """Detects from `share` of the threshold, which is `conf` or else the detector's own."""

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
        self.detector, self._scale = detector, scale
        self.model = detector if isinstance(detector, Model) else None
        self.names: list[str] = list(getattr(detector, "names", []))
        self.threshold = getattr(detector, "threshold", USUAL_THRESHOLD) if conf is None else conf
        self._floor = share * self.threshold
        self._probe: ScaleProbe | None = None
        self._frames = 0

    def __call__(self, image: Pixels, scale: float | None = None) -> Detections:
        if self.model:
            return self.model(image, conf=self._floor, scale=scale or self._scale)
        found = self.detector(image)
        return found[found.scores >= self._floor]

    def scale_for(self, image: ImageLike) -> float | None:
        """Ask in the images' order, so that no race between threads decides which is probed."""
        return self._scale or (self.model.shared_scale(as_photo(image)) if self.model else None)

    def scale_for_frame(self, image: Pixels) -> float | None:
        """For one video's frames, in order. Its first may be blurred or bare, so later ones add."""
        model, photo = self.model, PhotoArray(image)
        if self._scale or not model or model.info.sizes.is_familiar(photo.size):
            return self.scale_for(photo)
        self._probe = self._probe or model.new_probe(photo.size)
        is_sure = self._probe.objects >= _OBJECTS_TO_BE_SURE
        if (
            self._frames % (_FRAMES_BETWEEN_PROBES if self._probe.objects else 5) == 0
            and not is_sure
        ):
            model.try_scales(self._probe, photo)
        self._frames += 1
        return self._probe.best

    def scale_for_parts(self, parts: Iterable[Pixels]) -> float:
        """For a picture that is too large to see whole."""
        if self._scale or not self.model:
            return self._scale or 1.0
        return self.model.choose_scale_for_parts(map(PhotoArray, parts))

    def reach(self, scale: float) -> float:
        """The side of the largest object that it finds, in the image's pixels."""
        if not self.model:
            return _UNKNOWN_REACH
        return self.model.info.sizes.reach * self.model.info.sizes.zoom_out / scale

    def class_name(self, class_id: int) -> str:
        return self.names[class_id] if self.names else str(class_id)
