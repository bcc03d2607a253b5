"""Boxes and their labels, drawn on pictures."""

import colorsys
import math
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from fieldlens.core.arrays import Boxes, Pixels, Size
from fieldlens.core.boxes import sides
from fieldlens.core.detections import Detections

Colour = tuple[int, int, int]

_TITLE_HEIGHT, _GAP = 18, 6
_FONT = Path(__file__).with_name("labels.woff2")


def class_colour(class_id: int) -> Colour:
    """Distinct for neighbouring ids, and starting at magenta, which no leaf has."""
    red, green, blue = colorsys.hsv_to_rgb((0.87 + class_id * 0.618034) % 1, 0.8, 0.95)
    return round(red * 255), round(green * 255), round(blue * 255)


def draw_boxes(canvas: Pixels, boxes: Boxes, colour: Colour, thickness: int) -> None:
    for x1, y1, x2, y2 in boxes.round().astype(int).tolist():
        cv2.rectangle(canvas, (x1, y1), (x2, y2), colour, thickness)


def draw_detections(
    image: Pixels,
    found: Detections,
    names: Sequence[str],
    labels: Sequence[str] = (),
    title: str = "",
) -> Pixels:
    """A copy of `image` with each box and its label, by default its class name and score."""
    canvas = image.copy()
    usual_side = np.median(sides(found.xyxy)) if len(found) else 0
    # Sized for the objects, so that labels do not bury a crowd of tiny pests.
    text_height = int(np.clip(usual_side / 4, 11, max(11, max(image.shape) / 70)))
    for index in reversed(range(len(found))):
        class_id, box = int(found.class_ids[index]), found.xyxy[index]
        colour = class_colour(class_id)
        draw_boxes(canvas, box[None], colour, max(2, text_height // 8))
        label = labels[index] if labels else f"{names[class_id]} {found.scores[index]:.2f}"
        tag = _tag(label, text_height, colour)
        left = max(0, min(int(box[0]), canvas.shape[1] - tag.shape[1]))
        _paste(canvas, tag, left, max(0, int(box[1]) - tag.shape[0]))
    if title:
        _paste(canvas, _tag(title, max(_TITLE_HEIGHT, len(image) // 24), (255, 255, 255)), 0, 0)
    return canvas


def shrunk_to(size: Size, long_side: int) -> Size:
    width, height = (max(1, round(side * min(1, long_side / max(size)))) for side in size)
    return width, height


def sheet(pictures: Sequence[Pixels], columns: int, titles: Sequence[str] = ()) -> Pixels:
    """Pictures in rows on white, each under its title if they have any."""
    tags = [_tag(title, _TITLE_HEIGHT, (255, 255, 255)) for title in titles]
    columns, above = min(columns, len(pictures)), len(tags[0]) if tags else 0
    height, width = np.max([picture.shape[:2] for picture in pictures], axis=0)
    down, across = above + height + _GAP, width + _GAP
    rows = math.ceil(len(pictures) / columns)
    canvas = np.full((rows * down - _GAP, columns * across - _GAP, 3), 255, np.uint8)
    for parts, offset in ((tags, 0), (pictures, above)):
        for index, part in enumerate(parts):
            top, left = index // columns * down + offset, index % columns * across
            canvas[top : top + len(part), left : left + min(width, part.shape[1])] = part[:, :width]
    return canvas


def _paste(canvas: Pixels, tag: Pixels, left: int, top: int) -> None:
    spot = canvas[top : top + tag.shape[0], left : left + tag.shape[1]]
    spot[:] = tag[: spot.shape[0], : spot.shape[1]]


@lru_cache(maxsize=2048)
def _tag(text: str, height: int, colour: Colour) -> Pixels:
    text = " ".join(text.split())
    font = _font(height, text.isascii())
    tag = Image.new("RGB", (math.ceil(font.getlength(text)) + 4, round(height * 1.25)), colour)
    ImageDraw.Draw(tag).text((2, tag.height / 2), text, "black", font, anchor="lm")
    return np.asarray(tag)


@lru_cache(maxsize=8)
def _font(height: int, is_ascii: bool) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    # Unpacking the Chinese font takes tens of milliseconds, so it is opened only when needed.
    return ImageFont.load_default(height) if is_ascii else ImageFont.truetype(_FONT, height)
