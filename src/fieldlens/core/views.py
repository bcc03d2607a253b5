"""The scale and the tiles at which a model looks at an image."""

import math
from dataclasses import dataclass
from itertools import product

from fieldlens.core.arrays import Size
from fieldlens.core.errors import InputError

Window = tuple[int, int, int, int]
"""Left, top, right, bottom."""

PAD_VALUE = 114
"""The grey beyond an image's edge, which must be the same in training and in detection."""
MAX_VIEW_PIXELS = 400_000_000


@dataclass(frozen=True)
class Sizes:
    """What a model was trained on. Working pixels are those that the network sees."""

    scale: float
    """Working pixels per pixel of an image whose long side is `long_side`."""
    long_side: int
    long_side_range: tuple[int, int]
    fills_frame: bool
    """Objects keep their share of the frame, rather than their size in pixels."""
    object_size: float
    """The median object's side, in working pixels."""
    reach: int
    """The longest side that the network learnt to find, in working pixels."""
    zoom_out: float = 1.0
    """Over 1: objects past `reach` exist, and are found in a second view this much smaller."""
    tile: int = 1024
    whole_tiles: bool = False
    """Tiles are not made smaller than `tile` to save work."""
    adapts: bool = True
    """A photo of an unfamiliar size is probed for its scale."""
    any_distance: bool = False
    """Every photo is probed: the model is for anyone's camera, held anywhere."""
    smallest: float | None = None
    """Hardly any object was shorter, in working pixels. Shorter ones call for a finer view."""

    @staticmethod
    def fixed(side: int) -> "Sizes":
        """For another tool's model: every photo whole, at this long side."""
        return Sizes(1.0, side, (side, side), True, side / 10, side // 4, tile=side, adapts=False)

    def scale_for(self, size: Size) -> float:
        return self.scale * self.long_side / max(size) if self.fills_frame else self.scale

    def working_size(self, size: Size, scale: float | None = None) -> Size:
        """An image's size at `scale`, by default the one that training uses."""
        scale = scale or self.scale_for(size)
        scaled = max(1, round(size[0] * scale)), max(1, round(size[1] * scale))
        if math.prod(scaled) > MAX_VIEW_PIXELS:
            raise InputError(
                f"scale {scale:g} makes a {size[0]}x{size[1]} image larger than "
                f"{MAX_VIEW_PIXELS // 10**6} megapixels"
            )
        return scaled


@dataclass(frozen=True)
class View:
    """An image resized to `size` and cut into `tiles`."""

    size: Size
    tiles: tuple[Window, ...]


def plan_views(size: Size, sizes: Sizes, scale: float | None = None) -> list[View]:
    """The working view of an image, then the zoomed-out one if the model has it."""
    scale = scale or sizes.scale_for(size)
    factors = [scale, scale / sizes.zoom_out] if sizes.zoom_out > 1 else [scale]
    views = []
    for factor in factors:
        scaled = sizes.working_size(size, factor)
        # A frame such as 1280x720 has fewer pixels than a tile, and is spared the overlap.
        is_small = sizes.adapts and not sizes.whole_tiles and math.prod(scaled) <= sizes.tile**2
        tile = max(scaled) if is_small else sizes.tile
        views.append(View(scaled, plan_tiles(scaled, tile, sizes.reach, sizes.whole_tiles)))
    return views


def plan_tiles(size: Size, tile: int, overlap: int, whole: bool = False) -> tuple[Window, ...]:
    """The fewest equal tiles of at most `tile` px that cover an image and share `overlap` px."""
    columns, rows = (_spans(length, tile, min(overlap, tile // 2), whole) for length in size)
    return tuple((x1, y1, x2, y2) for (y1, y2), (x1, x2) in product(rows, columns))


def _spans(length: int, tile: int, overlap: int, whole: bool) -> list[tuple[int, int]]:
    if length <= tile:
        return [(0, length)]
    count = math.ceil((length - overlap) / (tile - overlap))
    needed = math.ceil((length + (count - 1) * overlap) / count)
    side = tile if whole else min(tile, math.ceil(needed / 32) * 32)  # networks pad to 32 px anyway
    starts = [index * (length - side) // (count - 1) for index in range(count)]
    return [(start, start + side) for start in starts]
