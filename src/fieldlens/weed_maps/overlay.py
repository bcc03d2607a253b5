"""A weed map drawn on its image."""

import cv2
import numpy as np

from fieldlens.core.arrays import Flags, Pixels
from fieldlens.core.boxes import rescale
from fieldlens.core.images import resize, size_of
from fieldlens.core.overlays import draw_boxes, shrunk_to
from fieldlens.weed_maps.weed_map import CROP, UNKNOWN, WEED, WeedMap

_PICTURE_SIDE = 2048
TINTS = {WEED: (255, 40, 200), CROP: (0, 110, 255), UNKNOWN: (255, 90, 0)}
_WHITE, _YELLOW = (255, 255, 255), (255, 230, 0)


def draw_weeds(image: Pixels, found: WeedMap, spray: Flags | None) -> Pixels:
    """Weeds are magenta, crops blue and the unknown orange; targets and sprayed cells yellow."""
    full = size_of(image)
    size = shrunk_to(full, _PICTURE_SIDE)
    canvas = resize(image, size).copy()
    mask = cv2.resize(found.mask, size, interpolation=cv2.INTER_NEAREST)
    for kind, colour in TINTS.items():
        tinted = cv2.transform(canvas, np.c_[np.eye(3) / 2, np.divide(colour, 2)])
        cv2.copyTo(tinted, (mask == kind).view(np.uint8), canvas)
    thickness = max(1, max(size) // 640)
    draw_boxes(canvas, rescale(found.crops.xyxy, full, size), _WHITE, thickness)
    if spray is not None:
        cells = np.argwhere(spray)[:, ::-1]
        draw_boxes(canvas, rescale(np.hstack([cells, cells + 1]), size_of(spray), size), _YELLOW, 1)
    for x, y in (found.targets * np.divide(size, full)).astype(int).tolist():
        cv2.circle(canvas, (x, y), 2 * thickness, _YELLOW, -1)
    return canvas
