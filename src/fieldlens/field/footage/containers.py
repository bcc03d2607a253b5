"""Whether a video file has all the bytes that its container declares. OpenCV does not say."""

from pathlib import Path
from typing import BinaryIO

_MATROSKA = b"\x1a\x45\xdf\xa3"
_TAIL_BYTES = 4096


def is_whole(path: Path) -> bool:
    """False where that cannot be told, as in formats other than MP4, MOV, MKV and WebM."""
    size = path.stat().st_size
    with path.open("rb") as file:
        start, end = file.read(8), 0
        if not (start.startswith(_MATROSKA) or start.endswith(b"ftyp")):
            return False
        while end < size:
            file.seek(end)
            length = _element_length(file) if start.startswith(_MATROSKA) else _box_length(file)
            if not length:
                return False
            end += length
        file.seek(max(0, size - _TAIL_BYTES))
        return end == size and any(file.read())  # a stopped download may end in zeros


def _box_length(file: BinaryIO) -> int:
    head = file.read(16)
    length = int.from_bytes(head[:4], "big")
    return int.from_bytes(head[8:], "big") if length == 1 else length


def _element_length(file: BinaryIO) -> int:
    """After a four-byte name, leading zeros give the width of the number, and a one ends them."""
    number = file.read(12)[4:]
    if not number or not number[0]:
        return 0
    width = 9 - number[0].bit_length()
    return 4 + width + int.from_bytes(number[:width], "big") - (1 << 7 * width)
