"""Which of a folder's files are photos and videos, each scene once."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path, PureWindowsPath

import cv2

from fieldlens.core.errors import InputError
from fieldlens.core.images import IMAGE_SUFFIXES, PhotoFile
from fieldlens.datasets.formats.documents import read_json
from fieldlens.datasets.formats.labelme import embedded_image
from fieldlens.footage import VIDEO_SUFFIXES

log = logging.getLogger(__name__)

_UNSUPPORTED_SUFFIXES = frozenset(
    {".arw", ".cr2", ".cr3", ".dng", ".gif", ".jp2", ".jxl", ".nef", ".orf", ".raf", ".rw2"}
)
_LIVE_PHOTO_KEY = b"com.apple.quicktime.content.identifier"
_LARGEST_LIVE_PHOTO = 32 << 20
_THUMBNAIL, _SAME_PICTURE_LEVELS = (32, 32), 8
"""Two encodings of one picture differ by no more than this in any pixel of a thumbnail."""


def open_photo(path: Path) -> PhotoFile:
    """An image file, or the image inside a LabelMe file."""
    is_json = path.suffix.lower() == ".json"
    return PhotoFile(path, embedded_image(path) if is_json else None)


def media_among(files: Sequence[Path]) -> list[Path]:
    """Images, videos, and LabelMe files that hold the only copy of an image."""
    images: dict[str, list[Path]] = defaultdict(list)
    for path in files:
        if path.suffix.lower() in IMAGE_SUFFIXES:
            images[path.stem].append(path)
    stems = {image.with_suffix("") for namesakes in images.values() for image in namesakes}

    media, unsupported = [], []
    for path in files:
        suffix = path.suffix.lower()
        if suffix in IMAGE_SUFFIXES:
            media.append(path)
            continue
        has_image_beside = path.with_suffix("") in stems
        if suffix in VIDEO_SUFFIXES:
            if not (has_image_beside and _is_live_photo_clip(path)):
                media.append(path)
        elif has_image_beside:
            continue
        elif suffix == ".json" and _holds_only_copy(path, images):
            media.append(path)
        elif suffix in _UNSUPPORTED_SUFFIXES:
            unsupported.append(path)
    if unsupported:
        log.warning(
            "left out %d pictures whose format is not read, such as %s; save them as JPEG",
            len(unsupported),
            unsupported[0],
        )
    return media


def _is_live_photo_clip(path: Path) -> bool:
    """An iPhone saves three seconds of video with a photo, which show the same objects."""
    return path.stat().st_size <= _LARGEST_LIVE_PHOTO and _LIVE_PHOTO_KEY in path.read_bytes()


def _holds_only_copy(path: Path, images: Mapping[str, list[Path]]) -> bool:
    """LabelMe embeds the image by default, also where its file is still in another folder."""
    try:
        content = embedded_image(path)
        if not content:
            return False
        original = PureWindowsPath(str(read_json(path).get("imagePath"))).stem
        namesakes = [*images.get(path.stem, ()), *images.get(original, ())]
        return not _is_among(PhotoFile(path, content), namesakes)
    except InputError:
        return True  # to be reported with the other files that cannot be read


def _is_among(photo: PhotoFile, paths: Iterable[Path]) -> bool:
    for path in paths:
        try:
            other = PhotoFile(path)
            if other.size != photo.size:
                continue
            difference = cv2.absdiff(other.pixels(_THUMBNAIL), photo.pixels(_THUMBNAIL))
        except InputError:
            continue
        if difference.max() <= _SAME_PICTURE_LEVELS:
            return True
    return False
