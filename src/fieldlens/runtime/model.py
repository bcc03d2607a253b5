"""A trained detector as users call it."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

import cv2
import numpy as np
from numpy.typing import ArrayLike

from fieldlens.core.arrays import Floats, Pixels, Size
from fieldlens.core.boxes import area, clip, rescale, sides
from fieldlens.core.detections import Detections
from fieldlens.core.enhancement import enhance
from fieldlens.core.errors import InputError
from fieldlens.core.files import PathLike
from fieldlens.core.images import ImageLike, Photo, as_photo, resize, size_of
from fieldlens.core.nms import SCORE_FLOOR, select, suppress
from fieldlens.core.parallel import usable_cores
from fieldlens.core.views import plan_views
from fieldlens.runtime.calibration import LEAST_COUNTED, most_likely
from fieldlens.runtime.engines import Network, open_engine
from fieldlens.runtime.familiarity import is_unfamiliar, windows_of
from fieldlens.runtime.model_file import METADATA_KEY, ModelInfo, forms_of, locate_model
from fieldlens.runtime.scale import PhotoSearch
from fieldlens.runtime.tiles import detect_in_tiles
from fieldlens.runtime.ultralytics_export import UltralyticsExport

Opened = TypeVar("Opened")

_FAINTEST_SHARE = 0.25
"""Of the threshold, for a model whose scores are no probabilities."""


class Findings(NamedTuple):
    detections: Detections
    scale: float | None
    """Working pixels per pixel of the photo. None for a detector that is no model."""
    is_unfamiliar: bool | None
    """Whether the photo is unlike the training photos. None if the detector cannot tell."""


class Model:
    """Finds objects in images of any size. It keeps no state, so threads may share it."""

    def __init__(
        self,
        network: Network,
        info: ModelInfo,
        engine: str,
        streams: int = 1,
        path: Path | None = None,
    ) -> None:
        self.path = path
        self.info = info
        self.engine = engine
        self.network = network
        self.streams = streams

    @property
    def names(self) -> list[str]:
        return list(self.info.names)

    @property
    def threshold(self) -> float:
        """The score from which a detection counts, or about which if the model is calibrated."""
        return float(self.reported(self.info.threshold))

    @property
    def faintest(self) -> float:
        """Detections from this score are always weighed, so no `conf` from here changes a box."""
        return LEAST_COUNTED if self.info.calibration else _FAINTEST_SHARE * self.threshold

    def __call__(
        self,
        image: ImageLike,
        *,
        conf: float | None = None,
        bgr: bool = False,
        scale: float | None = None,
    ) -> Detections:
        """Detections, best first, in the pixels of the upright, full-size image.

        `image` is a path, a PIL image or an RGB array (BGR with `bgr`). `conf` replaces the
        model's choice of boxes by a threshold, and `scale` its working pixels per image pixel.
        """
        return self.detect(as_photo(image, bgr=bgr), conf, scale)[0]

    def detect(
        self, photo: Photo, conf: float | None, scale: float | None
    ) -> tuple[Detections, float]:
        """With the scale that was used."""
        found, scale = self._candidates(photo, conf, scale)
        return self._chosen(found, conf), scale

    def examine(
        self,
        image: ImageLike,
        *,
        conf: float | None = None,
        bgr: bool = False,
        scale: float | None = None,
    ) -> Findings:
        """As a call, with the scale that was used and whether the photo is unfamiliar."""
        photo = as_photo(image, bgr=bgr)
        found, scale = self._candidates(photo, conf, scale)
        return Findings(self._chosen(found, conf), scale, self.is_unfamiliar(photo, scale, found))

    def counted(self, found: Detections) -> Detections:
        """Of one photo's detections from `faintest` or less, those that it gives by default."""
        if self.info.calibration:
            return most_likely(found)
        return found[found.scores >= self.threshold]

    def is_unfamiliar(self, photo: Photo, scale: float, found: Detections) -> bool | None:
        """None if the model's file does not describe its training photos."""
        if not self.info.scenes:
            return None
        best = float(self.own_scores(found.scores[found.scores >= self.faintest].max(initial=0)))
        return is_unfamiliar(self.info.scenes, windows_of(photo, self.info.sizes, scale), best)

    def reported(self, own_scores: ArrayLike) -> Floats:
        """The scores that users get for the network's own."""
        calibration = self.info.calibration
        return calibration.probabilities(own_scores) if calibration else np.asarray(own_scores)

    def own_scores(self, scores: ArrayLike) -> Floats:
        """What the network gave for these reported scores."""
        calibration = self.info.calibration
        return calibration.scores(scores) if calibration else np.asarray(scores)

    def fainter(self, score: float, share: float) -> float:
        """The score of a box to which the network gives this share of what it gives another."""
        return float(self.reported(share * self.own_scores(score)))

    def choose_scale(self, photo: Photo) -> float:
        """By this photo alone."""
        return self._search(photo, self.info.threshold).scale

    def confident_at(self, photo: Photo, scale: float) -> Detections:
        """With the network's own scores."""
        return self._detect_at(photo, scale, self.info.threshold)

    def working_pixels(self, photo: Photo, size: Size) -> Pixels:
        return enhance(photo.pixels(size)) if self.info.enhance else photo.pixels(size)

    def network_input(self, tile: Pixels) -> Pixels:
        """A tile, padded and as a batch of one."""
        (width, height), stride = size_of(tile), self.info.stride
        if height % stride or width % stride:
            margins, grey = (0, -height % stride, 0, -width % stride), (self.info.pad_value,) * 3
            tile = cv2.copyMakeBorder(tile, *margins, cv2.BORDER_CONSTANT, value=grey)
        return np.ascontiguousarray(tile)[None]

    def _chosen(self, found: Detections, conf: float | None) -> Detections:
        return self.counted(found) if conf is None else found[found.scores >= conf]

    def _candidates(
        self, photo: Photo, conf: float | None, scale: float | None
    ) -> tuple[Detections, float]:
        """Every box that could be wanted, and the scale."""
        check_options(conf, scale)
        lowest = float(self.own_scores(self.faintest if conf is None else min(conf, self.faintest)))
        lowest = max(min(lowest, self.info.threshold), SCORE_FLOOR)
        if scale:
            found = self._detect_at(photo, scale, lowest)
        else:
            search = self._search(photo, lowest)
            found, scale = self._merged(search.views()), search.scale
        return replace(found, scores=self.reported(found.scores)), scale

    def _search(self, photo: Photo, lowest: float) -> PhotoSearch:
        detect = partial(self._detect_at, conf=lowest)
        faintest = float(self.own_scores(self.faintest))
        return PhotoSearch(photo, self.info.sizes, detect, self.info.threshold, faintest)

    def _merged(self, views: list[Detections]) -> Detections:
        if len(views) == 1:
            return views[0]
        return suppress(Detections.join(views), self.info.suppression)

    def _detect_at(self, photo: Photo, scale: float, conf: float) -> Detections:
        detector, sizes = partial(self._detect_tile, conf=conf), self.info.sizes
        views = plan_views(photo.size, sizes, scale)
        working = self.working_pixels(photo, views[0].size)
        parts = []
        for view in views:
            found = detect_in_tiles(detector, resize(working, view.size), view.tiles)
            if view is not views[0]:  # it adds only what is about too large for the first
                found = found[sides(found.xyxy).max(axis=1) * sizes.zoom_out > 0.75 * sizes.reach]
            parts.append(found.with_boxes(rescale(found.xyxy, view.size, photo.size)))
        return self._merged(parts)

    def _detect_tile(self, image: Pixels, conf: float) -> Detections:
        boxes, scores = self.network(self.network_input(image))
        found = select(boxes, scores, conf, self.info.suppression)
        found = found.with_boxes(clip(found.xyxy, (0, 0, *size_of(image))))
        return found[area(found.xyxy) > 0]


def check_options(conf: float | None, scale: float | None) -> None:
    if conf is not None and not 0 <= conf <= 1:
        raise InputError(f"conf must be between 0 and 1, not {conf}")
    if scale is not None and not 0 < scale <= 16:
        raise InputError(f"scale must be above 0 and at most 16, not {scale}")


def load(
    model: PathLike | None = None,
    *,
    device: str = "cpu",
    threads: int | None = None,
    engine: str | None = None,
    streams: int = 1,
) -> Model:
    """Open a run folder, a model file, an export, or a detector that Ultralytics exported to ONNX.

    The default is the shipped `fruit`. On a CPU, a run opens in INT8 if it has that file.
    `engine` is "openvino" or "onnxruntime"; the default is the fastest present. `streams` images
    run at once: 1 is quickest for one image, and one a core is quickest for many.
    """
    if threads is not None and threads < 1:
        raise InputError(f"threads must be at least 1, not {threads}")
    path = forms_of(model)[0] if device == "cpu" else locate_model(model)
    opened = open_engine(path, engine, device, threads, streams)
    if METADATA_KEY in opened.metadata:
        info = ModelInfo.from_json(opened.metadata[METADATA_KEY], path)
        return Model(opened, info, opened.name, streams, path)
    foreign = UltralyticsExport(opened, path)
    return Model(foreign, foreign.info, opened.name, streams, path)


def load_for(
    model: PathLike | Opened | None, is_many: bool, device: str = "cpu", threads: int | None = None
) -> Model | Opened:
    """Open a model for the most images a second if `is_many`, else for the quickest answer."""
    if not (model is None or isinstance(model, str | os.PathLike)):
        return model
    streams = (threads or usable_cores()) if is_many else 1
    return load(model, device=device, threads=threads, streams=streams)
