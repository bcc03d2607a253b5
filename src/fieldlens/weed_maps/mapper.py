"""From an image and any crop detector to a weed map."""

import logging
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from fieldlens.core.arrays import Floats, Pixels
from fieldlens.core.boxes import as_boxes, sides
from fieldlens.core.detections import Detections
from fieldlens.core.errors import InputError
from fieldlens.core.images import ImageLike, as_photo, size_of
from fieldlens.runtime import Model
from fieldlens.runtime.predictor import DetectorLike, Predictor
from fieldlens.tracking.motion import CameraMotion
from fieldlens.weed_maps.foliage import Foliage
from fieldlens.weed_maps.memory import CropMemory, FieldMemory, WeedMemory
from fieldlens.weed_maps.protection import boxes_alone, spare_leaves
from fieldlens.weed_maps.recognition import OTHER_CROP, TOO_DARK, doubt_about, is_too_dark
from fieldlens.weed_maps.unknown import Surroundings, mark_unknown
from fieldlens.weed_maps.vegetation import DEFAULT_METHOD, METHODS
from fieldlens.weed_maps.weed_map import CROP, SOIL, UNKNOWN, Segmentation, WeedMap, find_weeds

log = logging.getLogger(__name__)

Item = TypeVar("Item")

MARGIN = 0.03
SPECK_SHARE = 2e-5
"""Of the image's area: 25 px at 1280x960."""

_FAINT_SHARE = 0.4
"""A crop is spared from this share of the model's threshold."""
_SIDE_DECAY = 0.99
"""The usual size of a plant falls no faster than this from frame to frame."""
_WEED_CLASS = re.compile(r"(?<![a-z])weeds?(?![a-z])|杂草|雜草", re.IGNORECASE)


class Crops(NamedTuple):
    """What is known of the crop in one image."""

    found: Detections
    side: float | None
    """Of a usual plant, in pixels; None where none has been seen."""
    doubt: str | None
    """Why nothing may be called weed, if that is so."""


@dataclass(frozen=True)
class _Seen(Generic[Item]):
    item: Item
    image: Pixels
    motion: Floats | None
    crops: Crops


class WeedMapper:
    """Calls vegetation weed where it is surely not the crop that `detector` finds.

    `detector` is a model, its path, or any function from an RGB array to `Detections`. `crop`
    has the names or numbers of the classes to protect: by default all but those called weed.
    `margin` is spared around each crop, as a share of its size, and `min_area` is the smallest
    weed in pixels. An image in which the crop is not recognised is unknown, unless it is `fallow`.
    Every `method` but the default keeps to the paper: confident boxes alone, and nothing unknown.
    """

    def __init__(
        self,
        detector: DetectorLike,
        *,
        crop: str | Sequence[str | int] = (),
        method: str = DEFAULT_METHOD,
        conf: float | None = None,
        scale: float | None = None,
        margin: float | None = None,
        min_area: float | None = None,
        fallow: bool = False,
    ) -> None:
        if method not in METHODS:
            raise InputError(f"no method {method!r}; choose from {', '.join(METHODS)}")
        if not (0 <= (margin or 0) <= 2 and 0 <= (min_area or 0) < np.inf):
            raise InputError(
                "margin must be a share of a crop's size from 0 to 2, and min-area 0 or more"
            )
        self._vegetation, self._min_area, self._is_fallow = METHODS[method], min_area, fallow
        self._is_careful = method == DEFAULT_METHOD
        usual_margin = MARGIN if self._is_careful else 0.0
        self._margin = usual_margin if margin is None else margin
        share = 1.0
        if conf is None and not isinstance(detector, str | os.PathLike | Model | None):
            share = 0.0  # only a model's scores are known to mean anything
        elif conf is None and self._is_careful:
            share = _FAINT_SHARE
        self.predictor = Predictor(detector, conf, scale, share)
        self._classes = _crop_classes(
            [crop] if isinstance(crop, str) else crop, self.predictor.names
        )

    def __call__(
        self, image: ImageLike, *, bgr: bool = False, scale: float | None = None
    ) -> WeedMap:
        pixels = as_photo(image, bgr=bgr).pixels()
        found, scale = self.predictor.with_scale(pixels, scale)
        return self.around(pixels, found, scale)

    def video(self, frames: Iterable[ImageLike], *, bgr: bool = False) -> Iterator[WeedMap]:
        """A map for each frame as soon as it comes, with what earlier frames saw."""
        images = (as_photo(frame, bgr=bgr).pixels() for frame in frames)
        return (found for _, found in self.follow((None, image) for image in images))

    def follow(
        self, frames: Iterable[tuple[Item, Pixels]], each: Callable[..., Iterator[Any]] = map
    ) -> Iterator[tuple[Item, WeedMap]]:
        """`each` is `map`, or one like it that segments the frames on threads."""
        weeds = WeedMemory()

        def segment(seen: _Seen[Item]) -> tuple[_Seen[Item], Segmentation]:
            return seen, self.segment(seen.image, seen.crops)

        for seen, segmentation in each(segment, self._crops_in_frames(frames)):
            weeds.recall(segmentation, seen.motion)
            found = find_weeds(segmentation)
            yield seen.item, replace(found, ids=weeds.identify(found, seen.motion))

    def around(self, image: Pixels, found: Detections, scale: float | None = None) -> WeedMap:
        """The weeds of one image, given what `predictor` found in it. Threads may share this."""
        return find_weeds(self.segment(image, self.judge(image, found, scale)))

    def judge(self, image: Pixels, found: Detections, scale: float | None) -> Crops:
        """By this image alone."""
        crops = self._crops_among(found)
        doubt = self._doubt(image, partial(doubt_about, self.predictor, image, scale, crops, found))
        return Crops(crops, self._usual_side(crops), doubt)

    def segment(
        self, image: Pixels, crops: Crops, speck: float | None = None, beyond: Pixels | None = None
    ) -> Segmentation:
        """`speck` replaces the default `min_area`. For `beyond`, see `Surroundings`."""
        vegetation, boxes = self._vegetation(np.ascontiguousarray(image)), crops.found.xyxy
        min_area = self._min_area
        if min_area is None:
            min_area = speck or SPECK_SHARE * vegetation.size
        if crops.doubt == OTHER_CROP:  # what is in the boxes is not the crop either
            mask = vegetation * UNKNOWN
            return Segmentation(mask, crops.found, min_area, as_boxes([]), OTHER_CROP)
        spared = boxes_alone(vegetation, boxes, self._margin)
        if not self._is_careful:
            mask = vegetation + (vegetation & spared)  # weed is 1, and crop 2
            return Segmentation(mask, crops.found, min_area, as_boxes([]))

        components = spare_leaves(vegetation, spared, boxes, self._margin)
        mask, whole_weeds = vegetation + (vegetation & spared), as_boxes([])
        is_large = components.areas >= max(1, min_area)
        foliage = Foliage(image, vegetation, spared, boxes) if len(boxes) else None
        if crops.doubt:
            components.fill(mask, is_large, UNKNOWN)
        elif crops.side:
            around = Surroundings(crops.side, foliage, bool(self.predictor.model), beyond)
            whole_weeds = components.boxes[mark_unknown(mask, components, around) & is_large]
        components.fill(mask, ~is_large, SOIL)
        if foliage and (weedy := foliage.weeds_in_spared()) is not None:
            mask += weedy & (mask == CROP)  # which makes it unknown
        return Segmentation(mask, crops.found, min_area, whole_weeds, crops.doubt)

    def _crops_in_frames(self, frames: Iterable[tuple[Item, Pixels]]) -> Iterator[_Seen[Item]]:
        camera, side = CameraMotion(), None
        field, memory = (
            FieldMemory(bool(self.predictor.model)),
            CropMemory(self.predictor.threshold),
        )
        for item, image in frames:
            scale = self.predictor.scale_for_frame(image)
            found, motion = self.predictor(image, scale), camera(image)
            seen = self._crops_among(found)
            is_found = bool((seen.scores >= self.predictor.threshold).any())
            alone = partial(doubt_about, self.predictor, image, scale, seen, found)
            doubt = self._doubt(image, partial(field.doubt, image, is_found, motion, alone))
            crops = memory.with_recent(seen, motion, size_of(image)) if self._is_careful else seen
            if usual := self._usual_side(seen):  # a plant that is leaving seems smaller
                side = max(usual, _SIDE_DECAY * (side or 0))
            yield _Seen(item, image, motion, Crops(crops, side, doubt))

    def _crops_among(self, found: Detections) -> Detections:
        return found if self._classes is None else found[np.isin(found.class_ids, self._classes)]

    def _doubt(self, image: Pixels, about_crop: Callable[[], str | None]) -> str | None:
        if not self._is_careful:
            return None
        if is_too_dark(image):
            return TOO_DARK
        return None if self._is_fallow else about_crop()

    def _usual_side(self, crops: Detections) -> float | None:
        if not len(crops):
            return None
        surest = crops[crops.scores >= min(self.predictor.threshold, crops.scores.max())]
        return float(np.quantile(sides(surest.xyxy).max(axis=1), 0.75))


def _crop_classes(wanted: Sequence[str | int], names: Sequence[str]) -> list[int] | None:
    """None for all."""
    if unknown := [name for name in wanted if isinstance(name, str) and name not in names]:
        raise InputError(f"the model has no class {unknown[0]!r}; choose from {', '.join(names)}")
    if wanted:
        return [names.index(name) if isinstance(name, str) else name for name in wanted]
    weeds = [name for name in names if _WEED_CLASS.search(name)]
    if weeds and len(weeds) == len(names):
        raise InputError("the model finds only weeds, and so can protect no crop; give --crop")
    if weeds:
        log.info("not protecting %s; --crop chooses the classes", ", ".join(weeds))
    return [number for number, name in enumerate(names) if name not in weeds] if weeds else None
