"""A weed map as plain rows, and as a picture."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import cv2
import numpy as np

from fieldlens.core.arrays import Flags, Pixels
from fieldlens.core.boxes import rescale
from fieldlens.core.images import resize, size_of
from fieldlens.core.overlays import draw_boxes, shrunk_to
from fieldlens.weed_maps.weed_map import CROP, UNKNOWN, WEED, SprayGrid, WeedMap

WEED_COLUMNS = "x", "y", "x1", "y1", "x2", "y2", "area", "target_x", "target_y", "crop_distance"
MM_COLUMNS = "target_x_mm", "target_y_mm", "area_mm2", "crop_distance_mm"
COVER_COLUMNS = (
    "weeds",
    "crops",
    "weed_cover",
    "crop_cover",
    "unknown_cover",
    "unknown_reason",
)
SPRAY_COLUMNS = "image", "row", "nozzle", "weed_share", "has_crop", "spray", "has_unknown"

_PICTURE_SIDE = 2048
TINTS = {WEED: (255, 40, 200), CROP: (0, 110, 255), UNKNOWN: (255, 90, 0)}
_WHITE, _YELLOW = (255, 255, 255), (255, 230, 0)

Row: TypeAlias = list[float | None]


class Record(NamedTuple):
    """All that the tables say of one image, in what JSON holds."""

    cover: dict[str, Any]
    rows: list[Row]
    crops: list[list[float]]
    cells: list[list[object]]
    spray: list[list[int]]
    captured: str | None = None
    position: Sequence[float] | None = None
    seconds: float | None = None
    ids: list[int] | None = None


def record_of(found: WeedMap, grid: SprayGrid | None, mm_per_px: float | None) -> Record:
    shares = found.weed_cover, found.crop_cover, found.unknown_cover
    return Record(
        cover_of(len(found), len(found.crops), shares, found.unknown_reason),
        weed_rows(found, mm_per_px),
        found.crops.xyxy.astype(float).round(2).tolist(),
        _cell_rows(grid) if grid else [],
        grid.spray.astype(int).tolist() if grid else [],
        ids=None if found.ids is None else found.ids.tolist(),
    )


def cover_of(
    weeds: int, crops: int, shares: Sequence[float], unknown_reason: str | None
) -> dict[str, Any]:
    values = weeds, crops, *(round(float(share), 6) for share in shares), unknown_reason
    return dict(zip(COVER_COLUMNS, values, strict=True))


def _cell_rows(grid: SprayGrid) -> list[list[object]]:
    flags = grid.has_crop, grid.spray, grid.has_unknown
    return [
        [*at, f"{grid.weed_share[at]:.6f}", *(int(flag[at]) for flag in flags)]
        for at in np.ndindex(*grid.spray.shape)
    ]


def weed_rows(found: WeedMap, mm_per_px: float | None, origin: Sequence[int] = (0, 0)) -> list[Row]:
    """A distance is None where there is no crop."""
    targets, distances = found.targets + origin, found.crop_distances
    boxes = found.xyxy + np.tile(origin, 2)
    columns = [found.centroids + origin, boxes, found.areas, targets, distances]
    if mm := mm_per_px:
        columns += [targets * mm, found.areas * mm**2, distances * mm]
    rows = np.column_stack(columns).round(2).tolist()
    return [[None if math.isinf(x) else int(x) if x.is_integer() else x for x in r] for r in rows]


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
