"""Coloured discs on a textured ground, and a detector that cannot miss them."""

from itertools import pairwise

import cv2
import numpy as np
from builders import detections

from fieldlens.footage import VideoWriter

COLOURS = {"red": (255, 0, 0), "blue": (0, 0, 255)}
FRAME = 320, 240


def texture(size, seed=0):
    """Grey, with detail at several scales."""
    rng = np.random.default_rng(seed)
    layers = (rng.uniform(20, 70, (size[1] // n + 2, size[0] // n + 2)) for n in (5, 13, 37))
    return np.dstack([sum(cv2.resize(layer, size) for layer in layers).astype(np.uint8)] * 3)


def scatter(image, count, seed=0, radius=11):
    """Draw discs that do not touch, and give their centres and class ids."""
    rng, centres = np.random.default_rng(seed), np.zeros((0, 2), int)
    while len(centres) < count:
        centre = rng.integers(2 * radius, np.subtract(image.shape[1::-1], 2 * radius))
        if (np.hypot(*(centres - centre).T) > 2 * radius + 8).all():
            centres = np.vstack([centres, centre])
    class_ids = (np.arange(count) % 3 == 0).astype(int)
    for centre, class_id in zip(centres.tolist(), class_ids, strict=True):
        cv2.circle(image, centre, radius, list(COLOURS.values())[class_id], -1)
    return centres, class_ids


def find_discs(image):
    boxes, class_ids = [], []
    for class_id, colour in enumerate(COLOURS.values()):
        mask = cv2.inRange(image, np.subtract(colour, 80), np.add(colour, 80))
        for outline in cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
            x, y, width, height = cv2.boundingRect(outline)
            if min(width, height) >= 3:
                boxes.append([x, y, x + width, y + height])
                class_ids.append(class_id)
    return detections(boxes, class_ids=class_ids)


find_discs.names = list(COLOURS)


def row(count=30, seed=0):
    wall = texture((1500, FRAME[1]), seed)
    return wall, np.bincount(scatter(wall, count, seed)[1], minlength=2).tolist()


def travel(*stops, speed=12):
    """The left edge of each frame, on the way from one stop to the next."""
    legs = pairwise(stops)
    return [x for a, b in legs for x in np.linspace(a, b, 2 + (abs(b - a) // speed or 20))]


def pan(wall, lefts, shake=0, seed=0):
    rng = np.random.default_rng(seed)
    for left in lefts:
        matrix = cv2.getRotationMatrix2D((left + 160, 120), rng.normal(0, shake / 8), 1)
        matrix[:, 2] += rng.normal(0, shake, 2) - (left, 0)
        yield cv2.warpAffine(wall, matrix, FRAME, borderValue=(110, 110, 110))


def write_video(path, frames, rate=10):
    writer = VideoWriter(path, rate)
    for frame in frames:
        writer.write(frame)
    writer.close()
    return path
