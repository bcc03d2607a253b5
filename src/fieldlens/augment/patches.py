"""A few labelled objects of each class, as small squares, and features that describe them."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from fieldlens.core.arrays import Boxes, Floats, Indices, Pixels, Size
from fieldlens.core.boxes import as_boxes, clip, rescale, sides
from fieldlens.core.errors import InputError
from fieldlens.core.images import PhotoFile
from fieldlens.core.parallel import map_ahead, usable_cores
from fieldlens.datasets import Sample

_SIDE, _CELLS, _DIRECTIONS = 20, 5, 4
_SMALLEST_BOX = 4
_JITTER = 0.06
"""How far each edge of a box may move, as a share of its side."""
_MOST_OBJECTS, _MOST_CLASSES = 400, 50
_FEWEST_OF_A_CLASS, _MOST_OF_A_CLASS, _MOST_FROM_AN_IMAGE = 8, 60, 12
_PIXEL_BUDGET = 40e6
"""Past this many decoded pixels, an image is opened only for a class that still has too few."""


class Patches(NamedTuple):
    pixels: Pixels
    """`[N, side, side, 3]`: each box, stretched to a square."""
    sides: Floats
    """`[N, 2]`: its width and height."""
    class_ids: Indices

    def moved(self, mirror: bool, turns: int) -> "Patches":
        """Mirrored left to right, and then turned by so many quarters."""
        pixels = np.rot90(self.pixels[:, :, ::-1] if mirror else self.pixels, turns, axes=(1, 2))
        return Patches(pixels, self.sides[:, ::-1] if turns % 2 else self.sides, self.class_ids)


def sample_patches(samples: Sequence[Sample]) -> Patches | None:
    """The same for the same samples. None if there are not two classes to tell apart."""
    chosen = _choose(samples)
    cut = [patches for patches in map_ahead(_cut, chosen, usable_cores()) if patches]
    if not cut:
        return None
    return Patches(*(np.concatenate(column) for column in zip(*cut, strict=True)))


def describe(patches: Patches) -> list[Floats]:
    """Kinds of feature, each `[N, features]`. A turn or a mirror only reorders or negates them."""
    pixels = patches.pixels.astype(np.float32)
    colour = pixels.mean(axis=(1, 2))
    layout = _pooled(pixels - colour[:, None, None])
    # Edges and contrast with the corners keep a shape the same in any colour.
    corners = pixels[:, :: _SIDE - 1, :: _SIDE - 1].mean(axis=(1, 2))
    outline = _pooled(np.linalg.norm(pixels - corners[:, None, None], axis=3, keepdims=True))
    down, across = np.gradient(pixels, axis=(1, 2))
    angles = np.arange(_DIRECTIONS, dtype=np.float32) * np.pi / _DIRECTIONS
    slopes = [abs(across * np.cos(angle) + down * np.sin(angle)).sum(axis=3) for angle in angles]
    edges = _pooled(np.stack(slopes, axis=3) ** 2) ** 0.5
    width, height = np.log(patches.sides).T[:, :, None]
    return [colour, _unit(layout), _unit(outline), _unit(edges), width - height, width + height]


def _choose(samples: Sequence[Sample]) -> list[tuple[Sample, list[int]]]:
    """Images spread over the data, each with the numbers of its objects to cut."""
    totals = Counter(number for sample in samples for number in sample.objects.class_ids.tolist())
    if len(totals) < 2:
        return []
    taken = {number: 0 for number, _ in totals.most_common(_MOST_CLASSES)}
    quota, pixels, chosen = min(_MOST_OF_A_CLASS, _MOST_OBJECTS // len(taken)), 0, []
    for position in np.random.default_rng(0).permutation(len(samples)).tolist():
        sample, objects = samples[position], []
        needed = quota if pixels < _PIXEL_BUDGET else _FEWEST_OF_A_CLASS
        for number in set(sample.objects.class_ids.tolist()):
            if taken.get(number, needed) < needed:
                is_large = sides(sample.objects.xyxy).min(axis=1) >= _SMALLEST_BOX
                is_clear = is_large & ~sample.objects.is_difficult
                own = np.flatnonzero(is_clear & (sample.objects.class_ids == number))
                own = own[: min(_MOST_FROM_AN_IMAGE, quota - taken[number])]
                taken[number] += len(own)
                objects += own.tolist()
        if objects:
            chosen.append((sample, objects))
            pixels += math.prod(sample.size)
    return chosen


def _cut(choice: tuple[Sample, list[int]]) -> Patches | None:
    sample, objects = choice
    boxes = _jittered(sample.objects.xyxy[objects], sample.size)
    extents = sides(boxes)
    reduction = next((f for f in (8, 4, 2) if extents.min() >= f * _SIDE), 1)  # as JPEG decodes
    size = math.ceil(sample.size[0] / reduction), math.ceil(sample.size[1] / reduction)
    try:
        image = PhotoFile(sample.path).pixels(size)
    except InputError:  # training names the file when it meets it
        return None
    squares = [
        cv2.resize(image[y1:y2, x1:x2], (_SIDE, _SIDE), interpolation=cv2.INTER_AREA)
        for x1, y1, x2, y2 in rescale(boxes, sample.size, size).round().astype(int)
    ]
    return Patches(np.stack(squares), extents, sample.objects.class_ids[objects])


def _jittered(boxes: Boxes, size: Size) -> Boxes:
    """Exact boxes would tell classes apart by traces that training's own zoom and stretch erase."""
    rng = np.random.default_rng(boxes.astype(np.int64).ravel())
    shifts = rng.uniform(-_JITTER, _JITTER, boxes.shape) * np.tile(sides(boxes), 2)
    return clip(as_boxes(boxes + shifts), (0, 0, *size))


def _pooled(maps: Floats) -> Floats:
    step = _SIDE // _CELLS
    cells = maps.reshape(len(maps), _CELLS, step, _CELLS, step, -1).mean(axis=(2, 4))
    return cells.reshape(len(maps), -1)


def _unit(rows: Floats) -> Floats:
    return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-6)
