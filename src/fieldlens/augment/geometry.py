"""Square patches that are scaled, turned and mirrored in the same pass that cuts them."""

import cv2
import numpy as np

from fieldlens.augment.scene import Scene
from fieldlens.core.arrays import Floats
from fieldlens.core.boxes import area, as_boxes, clip, sides
from fieldlens.core.images import resize, size_of
from fieldlens.core.views import PAD_VALUE
from fieldlens.zoo import Augmentation

_GREY = (PAD_VALUE,) * 3
_MIN_SIDE = 1.5


def random_patch(
    scene: Scene,
    side: int,
    spec: Augmentation,
    rng: np.random.Generator,
    *,
    scale: float = 1.0,
    near: Floats | None = None,
    centre: Floats | None = None,
) -> Scene:
    """A patch about `centre`, or one that holds the point `near`, or one from anywhere.

    `scale` is patch pixels per image pixel. Objects that show too little lose their labels.
    """
    size = np.array(size_of(scene.image))
    zoom = scale * np.exp(rng.uniform(-spec.stretch, spec.stretch, 2))
    half = side / 2 / zoom
    if centre is None:
        wish = rng.uniform(0, size) if near is None else near + rng.uniform(-0.8, 0.8, 2) * half
        centre = wish.clip(np.minimum(half, size - half), np.maximum(half, size - half))
    linear = _random_turn(spec, rng) * zoom
    shift = side * (0.5 + rng.uniform(-spec.shift, spec.shift, 2)) - linear @ centre

    corners = scene.objects.xyxy[:, [0, 1, 2, 1, 0, 3, 2, 3]].reshape(-1, 4, 2) @ linear.T + shift
    moved = as_boxes(np.hstack([corners.min(axis=1), corners.max(axis=1)]))
    inside = clip(moved, (0, 0, side, side))
    shows = area(inside) > spec.visible_share * area(moved)
    shows &= sides(inside).min(axis=1) >= _MIN_SIDE

    image = scene.image
    if scale < 0.5:  # a warp alone would alias
        image = resize(image, tuple(np.ceil(size * scale).astype(int).tolist()))
        linear = linear * (size / size_of(image))
    # OpenCV counts from the centre of the first pixel, and boxes from its corner.
    matrix = np.column_stack([linear, shift + (linear.sum(axis=1) - 1) / 2])
    patch = cv2.warpAffine(image, matrix, (side, side), borderValue=_GREY)
    return Scene(patch, scene.objects.with_boxes(inside)[shows])


def _random_turn(spec: Augmentation, rng: np.random.Generator) -> Floats:
    """A 2x2 matrix that mirrors, rotates and shears."""
    flips = spec.flip_horizontal and spec.symmetry not in ("turns", "none")
    mirrors = rng.random(2) < np.where([flips, spec.flip_vertical], 0.5, 0)
    degrees = rng.uniform(-spec.rotate, spec.rotate)
    if spec.quarter_turns:
        degrees += 90 * rng.integers(4)
    across, down = np.tan(np.radians(rng.uniform(-spec.shear, spec.shear, 2)))
    rotation = cv2.getRotationMatrix2D((0, 0), float(degrees), 1)[:, :2]
    return np.array([[1, across], [down, 1]]) @ rotation * np.where(mirrors, -1, 1)
