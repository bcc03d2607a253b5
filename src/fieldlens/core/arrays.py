"""Names for the arrays that cross package borders."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Pixels: TypeAlias = NDArray[Any]
"""An upright RGB image, `uint8[H, W, 3]`."""
Boxes: TypeAlias = NDArray[Any]
"""`float32[N, 4]` as x1, y1, x2, y2, in pixels."""
Floats: TypeAlias = NDArray[np.floating[Any]]
Indices: TypeAlias = NDArray[np.integer[Any]]
Flags: TypeAlias = NDArray[np.bool_]
Size: TypeAlias = tuple[int, int]
"""Width, height."""
