"""JPEG decoding that tells damage from the harmless oddities of cameras.

libjpeg decodes past damage with only a warning, which neither OpenCV nor Pillow passes on.
"""

import math
import re
from contextlib import suppress
from functools import partial

import cv2
import numpy as np
import simplejpeg

from fieldlens.core.arrays import Pixels, Size
from fieldlens.core.errors import is_out_of_memory

REDUCTIONS = 8, 4, 2, 1

_DAMAGED = "the JPEG is cut short or damaged"
_START, _END = b"\xff\xd8", b"\xff\xd9"
_SEGMENT = re.compile(rb"\xff([\xc0-\xcf\xda-\xfe])(..)", re.DOTALL)
_SEQUENTIAL_FRAMES, _SCAN, _ADOBE = {0xC0, 0xC1}, 0xDA, 0xEE
_FIRST_METADATA = 0xE0
_ALL_COEFFICIENTS = b"\x00\x3f\x00"
_SURPLUS = re.compile(r"(\d+) extraneous bytes")
_MOST_STRAY_BYTES = 16
"""Webcams leave a few before a marker. Damage leaves the data of whole blocks of pixels."""


def decode_jpeg(content: bytes, size: Size, reduction: int) -> Pixels:
    """The stored picture as RGB, at about `size / reduction`. `ValueError` if it is damaged."""
    width, height = (math.ceil(side / reduction) for side in size)
    decode = partial(simplejpeg.decode_jpeg, min_height=height, min_width=width)
    with suppress(ValueError):
        return decode(content)
    # Only the first warning is told, so a harmless one could hide damage after it.
    content = _without_oddities(content)
    try:
        return decode(content)
    except ValueError as error:
        if is_out_of_memory(error):
            raise
        warning = str(error)
    surplus = _SURPLUS.search(warning)
    if surplus and int(surplus[1]) <= _MOST_STRAY_BYTES:
        return decode(content, strict=False)
    if "subsampling" in warning:  # a valid but rare one, which TurboJPEG has no name for
        return _decode_unchecked(content)
    raise ValueError(_DAMAGED)


def _decode_unchecked(content: bytes) -> Pixels:
    flags = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION
    pixels = cv2.imdecode(np.frombuffer(content, np.uint8), flags)
    if pixels is None:
        raise ValueError(_DAMAGED)
    return pixels


def _without_oddities(content: bytes) -> bytes:
    """Less metadata, stray bytes and padding, and with the end marker that some cameras omit."""
    header, at, is_sequential = [_START], 0, False
    while found := _SEGMENT.search(content, at):
        marker = found[1][0]
        at = found.start(2) + max(2, int.from_bytes(found[2], "big"))
        segment = content[found.start() : at]
        is_sequential |= marker in _SEQUENTIAL_FRAMES
        if marker == _SCAN and is_sequential:  # some phones write zeros for these unused fields
            segment = segment[:-3] + _ALL_COEFFICIENTS
        if marker < _FIRST_METADATA or marker == _ADOBE:  # Adobe's names the colour space
            header.append(segment)
        if marker == _SCAN:
            break
    scans, end, _ = content[at:].partition(_END)
    if is_sequential:  # a progressive file without it may lack whole scans, with no other sign
        end = _END
    # A little of the padding stays, since the data itself may end in the same byte.
    length = len(scans.rstrip(scans[-1:])) + _MOST_STRAY_BYTES // 2
    return b"".join([*header, scans[:length], end])
