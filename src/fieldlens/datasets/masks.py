"""Pixel truth: a folder of masks beside a folder of images."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from fieldlens.core.arrays import Pixels, Size
from fieldlens.core.errors import InputError
from fieldlens.core.images import size_of
from fieldlens.datasets.layout import Layout

_FULL, _CROP_ONLY = "masks", "crop-masks"


class MaskFile(NamedTuple):
    image: Path
    path: Path

    @property
    def has_weeds(self) -> bool:
        """Otherwise it tells only the crop from the rest."""
        return self.path.parent.name == _FULL

    def read(self, size: Size) -> Pixels:
        """`uint8[H, W]`: 0 soil, 1 weed, 2 crop. A palette's indices count, and not its colours."""
        try:
            with Image.open(self.path) as image:
                is_indexed = image.mode not in ("1", "RGB", "RGBA", "LA")
                mask = np.array(image if is_indexed else image.convert("L"))
        except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
            raise InputError(f"{self.path}: {error}") from None
        if size_of(mask) != size:
            raise InputError(f"{self.path}: is not the size of its image, {size[0]}x{size[1]}")
        if not self.has_weeds:
            return 2 * (mask > mask.max() // 2).astype(np.uint8)
        if mask.max() > 2:
            raise InputError(
                f"{self.path}: has the value {mask.max()}; a mask is 0 soil, 1 weed, 2 crop"
            )
        return mask.astype(np.uint8)


def find_masks(layout: Layout, split: str) -> tuple[list[MaskFile], list[Path]]:
    """The masks of a split's images, and the images that have none."""
    found, bare = [], []
    for image in sorted(layout.splits.get(split, [])):
        folders = (up / name for name in (_FULL, _CROP_ONLY) for up in image.parents[:2])
        paths = (folder / f"{image.stem}.png" for folder in folders)
        if path := next(filter(Path.is_file, paths), None):
            found.append(MaskFile(image, path))
        else:
            bare.append(image)
    return found, bare
