"""A trained detector as users call it."""

import os
from functools import partial
from pathlib import Path
from typing import TypeVar

import cv2
import numpy as np

from fieldlens.core.arrays import Pixels, Size
from fieldlens.core.boxes import area, clip, rescale, sides
from fieldlens.core.detections import Detections
from fieldlens.core.enhancement import enhance
from fieldlens.core.errors import InputError
from fieldlens.core.files import PathLike
from fieldlens.core.images import ImageLike, Photo, as_photo, resize, size_of
from fieldlens.core.nms import SCORE_FLOOR, select, suppress
from fieldlens.core.parallel import usable_cores
from fieldlens.core.views import plan_views
from fieldlens.runtime.engines import Network, open_engine
from fieldlens.runtime.model_file import METADATA_KEY, ModelInfo, forms_of, locate_model
from fieldlens.runtime.scale import ScaleChooser
from fieldlens.runtime.tiles import detect_in_tiles
from fieldlens.runtime.ultralytics_export import UltralyticsExport

Opened = TypeVar("Opened")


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
        """The score from which a detection counts, chosen on validation data."""
        return self.info.threshold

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
        model's threshold, and `scale` its choice of working pixels per image pixel.
        """
        check_options(conf, scale)
        photo = as_photo(image, bgr=bgr)
        return self.detect_at(photo, scale or self.choose_scale(photo), conf)

    def choose_scale(self, photo: Photo) -> float:
        """By this photo alone."""
        return ScaleChooser(self.info.sizes, self.detect_at).for_one_photo(photo)

    def working_pixels(self, photo: Photo, size: Size) -> Pixels:
        return enhance(photo.pixels(size)) if self.info.enhance else photo.pixels(size)

    def network_input(self, tile: Pixels) -> Pixels:
        """A tile, padded and as a batch of one."""
        (width, height), stride = size_of(tile), self.info.stride
        if height % stride or width % stride:
            margins, grey = (0, -height % stride, 0, -width % stride), (self.info.pad_value,) * 3
            tile = cv2.copyMakeBorder(tile, *margins, cv2.BORDER_CONSTANT, value=grey)
        return np.ascontiguousarray(tile)[None]

    def detect_at(self, photo: Photo, scale: float, conf: float | None = None) -> Detections:
        conf = self.threshold if conf is None else max(conf, SCORE_FLOOR)
        detector, sizes = partial(self._detect_tile, conf=conf), self.info.sizes
        views = plan_views(photo.size, sizes, scale)
        working = self.working_pixels(photo, views[0].size)
        parts = []
        for view in views:
            found = detect_in_tiles(detector, resize(working, view.size), view.tiles)
            if view is not views[0]:  # it adds only what is about too large for the first
                found = found[sides(found.xyxy).max(axis=1) * sizes.zoom_out > 0.75 * sizes.reach]
            parts.append(found.with_boxes(rescale(found.xyxy, view.size, photo.size)))
        return (
            parts[0] if len(parts) == 1 else suppress(Detections.join(parts), self.info.suppression)
        )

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
