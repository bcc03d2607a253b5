"""From an image and any crop detector to a weed map."""

import logging
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from fieldlens.core.arrays import Pixels
from fieldlens.core.detections import Detections
from fieldlens.core.errors import InputError
from fieldlens.core.images import ImageLike, as_photo
from fieldlens.field.finder import DetectorLike, Finder
from fieldlens.field.weeds.following import Following
from fieldlens.field.weeds.sparing import boxes_alone, boxes_and_leaves
from fieldlens.field.weeds.vegetation import DEFAULT_METHOD, METHODS
from fieldlens.field.weeds.weed_map import WeedMap, find_weeds
from fieldlens.runtime import Model

log = logging.getLogger(__name__)

MARGIN = 0.03
SPECK_SHARE = 2e-5
"""Of the image's area: 25 px at 1280x960."""

_DOUBT_SHARE = 0.4
"""A crop is spared from this share of the model's threshold."""
_WEED_CLASS = re.compile(r"(?<![a-z])weeds?(?![a-z])|杂草|雜草", re.IGNORECASE)


class WeedMapper:
    """Calls all vegetation weed, except what grows where `detector` finds a crop.

    `detector` is a model, its path, or any function from an RGB array to `Detections`. `crop`
    has the names or numbers of the classes to protect: by default all but those called weed.
    `margin` is spared around each crop, as a share of its size, and `min_area` is the smallest
    weed in pixels. Every `method` but the default keeps to the paper: confident boxes alone.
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
    ) -> None:
        if method not in METHODS:
            raise InputError(f"no method {method!r}; choose from {', '.join(METHODS)}")
        if not (0 <= (margin or 0) <= 2 and 0 <= (min_area or 0) < np.inf):
            raise InputError(
                "margin must be a share of a crop's size from 0 to 2, and min-area 0 or more"
            )
        self._segment, self._min_area = METHODS[method], min_area
        self._is_careful = method == DEFAULT_METHOD
        self._margin = MARGIN * self._is_careful if margin is None else margin
        is_model = isinstance(detector, str | os.PathLike | Model | None)
        # Only a model's scores are known to mean anything, so all of another detector's count.
        share = (_DOUBT_SHARE if self._is_careful else 1) * is_model if conf is None else 1
        self.finder = Finder(detector, conf, scale, share)
        self._classes = _crop_classes([crop] if isinstance(crop, str) else crop, self.finder.names)

    def __call__(self, image: ImageLike, *, bgr: bool = False) -> WeedMap:
        pixels = as_photo(image, bgr=bgr).pixels()
        return self.around(pixels, self.find_crops(pixels))

    def video(self, frames: Iterable[ImageLike], *, bgr: bool = False) -> Iterator[WeedMap]:
        """A map for each frame as soon as it comes. A crop that one frame misses stays spared."""
        following = self.following()
        for frame in frames:
            pixels = as_photo(frame, bgr=bgr).pixels()
            crops, motion = following.before(pixels, self.find_crops(pixels))
            found = self.around(pixels, crops)
            yield replace(found, ids=following.identify(found, motion))

    def find_crops(self, image: Pixels, scale: float | None = None) -> Detections:
        found = self.finder(image, scale)
        return found if self._classes is None else found[np.isin(found.class_ids, self._classes)]

    def following(self) -> Following:
        return Following(remembers_crops=self._is_careful)

    def around(self, image: Pixels, crops: Detections, speck: float | None = None) -> WeedMap:
        """The weeds around crops that are already known. Threads may share this.

        `speck` replaces the default `min_area`.
        """
        vegetation = self._segment(np.ascontiguousarray(image))
        spare = boxes_and_leaves if self._is_careful else boxes_alone
        speck = speck or SPECK_SHARE * vegetation.size
        min_area = speck if self._min_area is None else self._min_area
        return find_weeds(vegetation, spare(vegetation, crops.xyxy, self._margin), crops, min_area)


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
