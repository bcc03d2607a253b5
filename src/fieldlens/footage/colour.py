"""OpenCV's frames in the colours of an ordinary camera, whatever the video's own colour space.

From FFmpeg 8 on, OpenCV converts HDR itself. Its builds with an older one apply BT.601's matrix
and nothing else. The curves and constants are those of ITU-R BT.2100, BT.2087 and BT.2408.
"""

import re
from collections.abc import Callable
from functools import cache, partial

import cv2
import numpy as np

from fieldlens.core.arrays import Floats, Pixels
from fieldlens.footage.metadata import Metadata

_RED_AND_BLUE_WEIGHTS = {
    "BT.601": (0.299, 0.114),
    "BT.709": (0.2126, 0.0722),
    "BT.2020 non-constant": (0.2627, 0.0593),
}
_BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]]
)
_WHITE_NITS, _HLG_PEAK_NITS = 203, 1000
_DISPLAY_GAMMA, _HLG_GAMMA = 2.4, 1.2


def colour_converter(video: Metadata) -> Callable[[Pixels], Pixels]:
    """A function from a BGR frame, which it may overwrite, to RGB."""
    if opencv_converts_colours():
        if video.transfer == "HLG":
            return partial(_mix_bgr, _hlg_saturation())
    elif video.transfer in ("HLG", "PQ") or video.primaries == "BT.2020":
        return partial(_wide_gamut_to_rgb, video)
    elif video.matrix == "BT.709":
        return partial(_mix_bgr, _matrix_correction(video))
    return lambda bgr: cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB, bgr)


@cache
def opencv_converts_colours() -> bool:
    version = re.search(r"swscale:\s+YES \((\d+)", cv2.getBuildInformation())
    return version is not None and int(version[1]) >= 9


def _hlg_saturation() -> Floats:
    """FFmpeg applies HLG's gamma to luminance alone, where an ordinary camera's is on each channel.

    So foliage comes out pale. This is the difference, to first order.
    """
    luma = _to_ycbcr("BT.709")[0]
    return _HLG_GAMMA * np.eye(3) - (_HLG_GAMMA - 1) * luma


def _wide_gamut_to_rgb(video: Metadata, bgr: Pixels) -> Pixels:
    signal = _mix_bgr(_matrix_correction(video), bgr)
    light = cv2.LUT(signal, _linear_light(video.transfer))
    if video.primaries != "BT.709":
        light = cv2.transform(light, _BT2020_TO_BT709)
    return cv2.convertScaleAbs(np.maximum(light, 0) ** (1 / _DISPLAY_GAMMA), alpha=255)


@cache
def _linear_light(transfer: str) -> Floats:
    """For each of the 256 levels of a signal, with 1 for a white sheet."""
    signal = np.linspace(0, 1, 256, dtype=np.float32)
    if transfer == "HLG":
        bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        scene = np.where(signal <= 0.5, signal**2 / 3, bright)
        return scene**_HLG_GAMMA * _HLG_PEAK_NITS / _WHITE_NITS
    if transfer == "PQ":
        root = signal ** (1 / 78.84375)
        ratio = np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)
        return ratio ** (1 / 0.1593017578125) * 10_000 / _WHITE_NITS
    return signal**_DISPLAY_GAMMA


def _matrix_correction(video: Metadata) -> Floats:
    own = video.matrix if video.matrix in _RED_AND_BLUE_WEIGHTS else "BT.601"
    return np.linalg.inv(_to_ycbcr(own)) @ _to_ycbcr("BT.601")


def _to_ycbcr(matrix: str) -> Floats:
    red, blue = _RED_AND_BLUE_WEIGHTS[matrix]
    luma = np.array([red, 1 - red - blue, blue])
    return np.array([luma, ((0, 0, 1) - luma) / (2 - 2 * blue), ((1, 0, 0) - luma) / (2 - 2 * red)])


def _mix_bgr(rgb_to_rgb: Floats, bgr: Pixels) -> Pixels:
    return cv2.transform(bgr, np.ascontiguousarray(rgb_to_rgb[:, ::-1]))
