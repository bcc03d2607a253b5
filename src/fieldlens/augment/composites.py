"""Scenes made from parts of others."""

from collections.abc import Sequence
from itertools import product

import cv2
import numpy as np

from fieldlens.augment.scene import Scene
from fieldlens.core.arrays import Pixels
from fieldlens.core.boxes import as_boxes, iou
from fieldlens.core.detections import Detections
from fieldlens.core.images import size_of
from fieldlens.core.views import PAD_VALUE

_MOST_PASTED = 3
_OCCLUDED_SHARE = 0.5
_COVERED_SIDES = 0.3, 0.6


def mosaic(four: Sequence[Scene]) -> Scene:
    """Four scenes that meet at the centre of a grey square."""
    reach = max(max(size_of(scene.image)) for scene in four)
    canvas = np.full((2 * reach, 2 * reach, 3), PAD_VALUE, np.uint8)
    placed = []
    for scene, (is_above, is_left) in zip(four, product((1, 0), repeat=2), strict=True):
        width, height = size_of(scene.image)
        left, top = reach - is_left * width, reach - is_above * height
        canvas[top : top + height, left : left + width] = scene.image
        placed.append(scene.objects.with_boxes(scene.objects.xyxy + as_boxes([left, top] * 2)))
    return Scene(canvas, Detections.join(placed))


def mixup(first: Scene, second: Scene) -> Scene:
    """Two scenes of one size, each half transparent."""
    image = cv2.addWeighted(first.image, 0.5, second.image, 0.5, 0)
    return Scene(image, Detections.join([first.objects, second.objects]))


def copy_paste(scene: Scene, donor: Scene, rng: np.random.Generator) -> Scene:
    """Add a few of the donor's objects, where they hide none of the scene's."""
    scene = scene.showing(scene.image.copy())
    overlaps = iou(donor.objects.xyxy, donor.objects.xyxy) > 0
    is_alone = overlaps.sum(axis=1) == 1  # or a neighbour comes along
    for index in rng.permutation(np.flatnonzero(is_alone))[:_MOST_PASTED]:
        x1, y1, x2, y2 = donor.objects.xyxy[index].round().astype(int)
        room = np.subtract(size_of(scene.image), (x2 - x1, y2 - y1))
        if min(x2 - x1, y2 - y1) < 1 or room.min() < 0:
            continue
        left, top = rng.integers(room + 1)
        box = as_boxes([left, top, left + x2 - x1, top + y2 - y1])
        if not iou(box, scene.objects.xyxy).any():
            _blend_in(scene.image, donor.image[y1:y2, x1:x2], left, top)
            pasted = Detections.labels(box, donor.objects.class_ids[[index]])
            scene = Scene(scene.image, Detections.join([scene.objects, pasted]))
    return scene


def occlude(scene: Scene, rng: np.random.Generator) -> Scene:
    """Hide part of some objects behind patches of the scene's own background."""
    image = scene.image.copy()
    for box in scene.objects.xyxy[rng.random(len(scene.objects)) < _OCCLUDED_SHARE].astype(int):
        extent = box[2:] - box[:2]
        width, height = patch = (extent * rng.uniform(*_COVERED_SIDES, 2)).astype(int)
        x, y = rng.integers(size_of(image) - patch + 1)
        source = as_boxes([x, y, x + width, y + height])
        if patch.all() and not iou(source, scene.objects.xyxy).any():
            left, top = box[:2] + rng.integers(extent - patch + 1)
            _blend_in(image, scene.image[y : y + height, x : x + width], left, top)
    return scene.showing(image)


def _blend_in(image: Pixels, patch: Pixels, left: int, top: int) -> None:
    """Paste with a soft rim, since a sharp rectangle would give the object away."""
    rows, columns = (np.linspace(-1, 1, length + 2)[1:-1] for length in patch.shape[:2])
    opacity = np.minimum(1, 8 * (1 - np.maximum.outer(abs(rows), abs(columns)))).astype(np.float32)
    spot = image[top : top + len(rows), left : left + len(columns)]
    spot[:] = cv2.blendLinear(patch, spot, opacity, 1 - opacity)
