"""A weed map as rows, as a line of JSON and as a picture."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from fieldlens.core.arrays import Pixels
from fieldlens.core.boxes import rescale
from fieldlens.core.drawing import draw_boxes, shrunk_to
from fieldlens.core.images import resize, size_of
from fieldlens.field.weeds.weed_map import CROP, WEED, SprayGrid, WeedMap

WEED_COLUMNS = (
    "image",
    "x",
    "y",
    "x1",
    "y1",
    "x2",
    "y2",
    "area",
    "target_x",
    "target_y",
    "crop_distance",
)
MM_COLUMNS = "target_x_mm", "target_y_mm", "area_mm2", "crop_distance_mm"
COVER_COLUMNS = "image", "weeds", "crops", "weed_cover", "crop_cover"
SPRAY_COLUMNS = "image", "row", "nozzle", "weed_share", "has_crop", "spray"

_PICTURE_SIDE = 2048
_TINTS = {WEED: (255, 40, 200), CROP: (0, 110, 255)}
_WHITE, _YELLOW = (255, 255, 255), (255, 230, 0)


@dataclass(frozen=True)
class Record:
    name: str
    weeds: WeedMap
    seconds: float | None = None
    """Into its video."""
    mm_per_px: float | None = None
    cells: tuple[int, int] | None = None
    """Nozzles and rows."""

    @cached_property
    def grid(self) -> SprayGrid | None:
        return self.weeds.spray_grid(*self.cells) if self.cells else None

    @cached_property
    def weed_rows(self) -> list[list[float | None]]:
        """Without the image's name. A distance is None where there is no crop."""
        found = self.weeds
        aim = [found.targets, found.areas, found.crop_distances]
        columns = [found.centroids, found.xyxy, aim[1], aim[0], aim[2]]
        if mm := self.mm_per_px:
            columns += [aim[0] * mm, aim[1] * mm**2, aim[2] * mm]
        rows = np.column_stack(columns).round(2).tolist()
        return [
            [None if math.isinf(x) else int(x) if x.is_integer() else x for x in row]
            for row in rows
        ]

    @cached_property
    def cover(self) -> dict[str, object]:
        found = self.weeds
        values = (
            self.name,
            len(found),
            len(found.crops),
            round(found.weed_cover, 6),
            round(found.crop_cover, 6),
        )
        return dict(zip(COVER_COLUMNS, values, strict=True))

    def spray_rows(self) -> Iterator[list[object]]:
        for row, nozzle in np.ndindex(*(self.grid.spray.shape if self.grid else (0, 0))):
            share, has_crop, spray = (table[row, nozzle] for table in self.grid or ())
            yield [self.name, row, nozzle, f"{share:.6f}", int(has_crop), int(spray)]

    @cached_property
    def line(self) -> str:
        keys = (*WEED_COLUMNS[1:], *MM_COLUMNS)
        content = self.cover | {
            "seconds": None if self.seconds is None else round(self.seconds, 3),
            "weeds": [dict(zip(keys, row, strict=False)) for row in self.weed_rows],
            "crops": self.weeds.crops.xyxy.astype(float).round(2).tolist(),
        }
        return json.dumps(
            content | ({"spray": self.grid.spray.astype(int).tolist()} if self.grid else {})
        )

    def picture(self, image: Pixels) -> Pixels:
        """Weeds in magenta with a yellow target, crops in blue, and sprayed cells in yellow."""
        found, full = self.weeds, size_of(image)
        size = shrunk_to(full, _PICTURE_SIDE)
        canvas, mask = (
            resize(image, size).copy(),
            cv2.resize(found.mask, size, interpolation=cv2.INTER_NEAREST),
        )
        for kind, colour in _TINTS.items():
            tinted = cv2.transform(canvas, np.c_[np.eye(3) / 2, np.divide(colour, 2)])
            cv2.copyTo(tinted, (mask == kind).view(np.uint8), canvas)
        thickness = max(1, max(size) // 640)
        draw_boxes(canvas, rescale(found.crops.xyxy, full, size), _WHITE, thickness)
        if self.grid:
            cells = np.argwhere(self.grid.spray)[:, ::-1]
            shape = self.grid.spray.shape
            draw_boxes(
                canvas,
                rescale(np.hstack([cells, cells + 1]), (shape[1], shape[0]), size),
                _YELLOW,
                1,
            )
        for x, y in (found.targets * np.divide(size, full)).astype(int).tolist():
            cv2.circle(canvas, (x, y), 2 * thickness, _YELLOW, -1)
        return canvas
