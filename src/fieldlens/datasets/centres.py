"""Boxes for objects of which only the centre is known: points, and boxes that are far too loose.

An object's size is read from the photos: it is the side at which a disc about its centre differs
most in colour from the ring around it.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import cv2
import numpy as np

from fieldlens.core.arrays import Boxes, Flags, Floats, Pixels
from fieldlens.core.boxes import area, around, centres, clip, sides
from fieldlens.core.detections import POINT, Detections
from fieldlens.core.errors import InputError
from fieldlens.core.images import PhotoFile, resize
from fieldlens.datasets.dataset import Sample

_SIDES = 4 * 2 ** (np.arange(17) / 2)
"""Those that are tried, in pixels."""
_WINDOW = 16
"""The pixels that a square of twice the side is resized to."""
_RADII = np.hypot(*np.meshgrid(*[np.linspace(-1, 1, 2 * _WINDOW + 1)[1::2]] * 2))
_DISC, _RING = _RADII < 0.38, (_RADII > 0.5) & (_RADII < 0.8)
_MIDDLE, _RIM = _RADII < 0.2, (_RADII > 0.3) & (_RADII < 0.46)
"""A box's own edge is at a radius of a half."""
_MOST_IMAGES, _MOST_IN_AN_IMAGE, _MOST_PIXELS = 16, 12, 40e6
_ENOUGH_BOXES = 5
"""So many boxes of a class tell its size better than the photos do."""
_MOST_SPACINGS = 1.8
"""Objects are no larger than so many times the gap between neighbours, though their bunches are."""
_FEWEST_JUDGED, _FAINTEST_CONTRAST = 20, 0.1
_LOOSE_RIM, _LOOSE_REACH = 0.2, 0.9
"""In a loose box, the rim has under so much of the middle's contrast: on average, and in its
strongest tenth."""
_MARGIN = 1.2


def with_boxes_for_points(samples: Sequence[Sample]) -> list[Sample]:
    """Each point gets a square of its class's usual size, and stays flagged as a point."""
    pointed = {c for s in samples for c in s.objects.class_ids[s.objects.is_point].tolist()}
    usual = _usual_sides(samples, pointed)
    return [_with_squares(sample, usual) for sample in samples]


def with_even_boxes(samples: Sequence[Sample], class_ids: Sequence[int]) -> list[Sample]:
    """These classes' boxes as points. They keep their usual size, as their centres are rough."""
    usual = _usual_sides(samples, class_ids)
    return [_with_squares(as_points(sample, class_ids), usual) for sample in samples]


def loose_classes(samples: Sequence[Sample]) -> list[int]:
    """Those whose boxes are mostly background, so that their edges cannot be learnt."""
    windows = defaultdict(list)
    for sample, image in _some_photos([s for s in samples if len(s.objects)]):
        objects = sample.objects[~(sample.objects.is_point | sample.objects.is_difficult)]
        objects = objects[sides(objects.xyxy).min(axis=1) >= _WINDOW][: 3 * _MOST_IN_AN_IMAGE]
        for box, class_id in zip(objects.xyxy, objects.class_ids.tolist(), strict=True):
            windows[class_id].append(_window(image, (box[:2] + box[2:]) / 2, box[2:] - box[:2]))
    return sorted(key for key, own in windows.items() if _are_loose(np.array(own)))


def _are_loose(windows: Floats) -> bool:
    """Whether the boxes' middles stand out, and their outer parts look like what lies outside."""
    outside = windows[:, _RING].mean(axis=1)
    middle, rim = (windows[:, part].mean(axis=1) - outside for part in (_MIDDLE, _RIM))
    contrast = np.median(middle, axis=0)
    if len(windows) < _FEWEST_JUDGED or np.linalg.norm(contrast) < _FAINTEST_CONTRAST:
        return False
    # How much of the object each pixel shows. A thin object has a faint rim, but reaches its box.
    shares = (windows - outside[:, None, None]) @ contrast / (contrast @ contrast)
    reach = np.median(np.quantile(shares[:, _RIM], 0.9, axis=1))
    usual = np.median(rim @ contrast) / (contrast @ contrast)
    return bool(usual < _LOOSE_RIM and reach < _LOOSE_REACH)


def as_points(sample: Sample, class_ids: Sequence[int]) -> Sample:
    """The boxes of these classes, shrunk to their centres."""
    objects = sample.objects
    chosen = np.isin(objects.class_ids, class_ids) & ~objects.is_crowd
    boxes = np.where(chosen[:, None], around(centres(objects.xyxy), 0), objects.xyxy)
    flags = (POINT * chosen).astype(np.uint8) | (0 if objects.flags is None else objects.flags)
    return replace(sample, objects=replace(objects.with_boxes(boxes), flags=flags))


def _usual_sides(samples: Sequence[Sample], class_ids: Iterable[int]) -> dict[int, float]:
    return {c: _side_of_boxes(samples, c) or _side_in_photos(samples, c) for c in class_ids}


def _side_of_boxes(samples: Sequence[Sample], class_id: int) -> float | None:
    boxes = np.vstack([s.objects.xyxy[_boxes_of(s.objects, class_id)] for s in samples])
    return float(np.median(np.sqrt(area(boxes)))) if len(boxes) >= _ENOUGH_BOXES else None


def _boxes_of(objects: Detections, class_id: int) -> Flags:
    return (objects.class_ids == class_id) & ~objects.is_point & ~objects.is_crowd


def _with_squares(sample: Sample, usual: dict[int, float]) -> Sample:
    objects = sample.objects
    if not objects.is_point.any():
        return sample
    own = np.array([usual.get(class_id, 0) for class_id in objects.class_ids.tolist()])
    middles = centres(objects.xyxy)
    # Smaller at the image's edge, since a square that was cut there would move its centre.
    room = 2 * np.minimum(middles, sample.size - middles)
    extents = np.minimum(own[:, None], np.maximum(room, 2))
    squares: Boxes = clip(around(middles, extents), (0, 0, *sample.size))
    boxes = np.where((objects.is_point & (own > 0))[:, None], squares, objects.xyxy)
    return replace(sample, objects=objects.with_boxes(boxes))


def _side_in_photos(samples: Sequence[Sample], class_id: int) -> float:
    contrasts, spacings, largest = [], [], np.inf
    for sample, image in _some_photos([s for s in samples if class_id in s.objects.class_ids]):
        every = centres(sample.objects.xyxy[sample.objects.class_ids == class_id])
        some = every[:: 1 + len(every) // _MOST_IN_AN_IMAGE]
        contrasts += [_contrasts(image, centre) for centre in some]
        largest = min(largest, 0.75 * min(sample.size))
        if len(every) > 1:
            spacings += np.sort(np.linalg.norm(some[:, None] - every, axis=2))[:, 1].tolist()
    if not contrasts:
        return float(_SIDES[0])
    if len(spacings) > len(contrasts) / 2:
        largest = min(largest, _MOST_SPACINGS * float(np.median(spacings)))
    usual = _usual(contrasts)[: max(1, np.searchsorted(_SIDES, largest))]
    # The mean of the peak, which lies between the sides that were tried.
    weights = (usual - 0.85 * usual.max()).clip(0) + 1e-9
    return round(_MARGIN * np.exp(np.average(np.log(_SIDES[: len(usual)]), weights=weights)))


def _some_photos(samples: Sequence[Sample]) -> Iterator[tuple[Sample, Pixels]]:
    """An even spread, so that the time does not grow with the data."""
    pixels = max((sample.size[0] * sample.size[1] for sample in samples), default=1)
    count = min(len(samples), _MOST_IMAGES, max(2, int(_MOST_PIXELS / pixels)))
    for index in np.linspace(0, len(samples) - 1, count).astype(int).tolist():
        try:
            yield samples[index], PhotoFile(samples[index].path).pixels()
        except InputError:  # training names the file when it meets it
            continue


def _usual(contrasts: Sequence[Floats]) -> Floats:
    """For each side. Texture differs from object to object, and so cancels."""
    return np.linalg.norm(np.median(contrasts, axis=0), axis=1)


def _contrasts(image: Pixels, centre: Floats) -> Floats:
    """For each of `_SIDES`, the disc's mean colour less the ring's."""
    found = np.zeros((len(_SIDES), 3))
    for index, side in enumerate(_SIDES[min(image.shape[:2]) >= _SIDES]):
        window = _window(image, centre, np.full(2, side))
        found[index] = window[_DISC].mean(axis=0) - window[_RING].mean(axis=0)
    return found


def _window(image: Pixels, centre: Floats, extent: Floats) -> Floats:
    """The logarithms of the colours within twice the width and height."""
    steps = extent / _WINDOW  # twice as many pixels as are kept, against aliasing
    to_image = np.column_stack([np.diag(steps), centre - extent + (steps - 1) / 2])
    flags, size = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, (2 * _WINDOW, 2 * _WINDOW)
    window = cv2.warpAffine(image, to_image, size, None, flags, cv2.BORDER_REFLECT)
    return np.log(resize(window, (_WINDOW, _WINDOW)) + 16.0)
