"""Made videos: pans along labelled photos, with stops, reversals, shake, blur and leaves."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np

from fieldlens.core.boxes import iou
from fieldlens.core.images import PhotoFile
from fieldlens.datasets import Sample
from fieldlens.footage import VideoWriter

WIDTH, HEIGHT, RATE, LEAF = 1280, 720, 30, 240
SPEEDS = 8, 28
"""Pixels a frame."""
SHUTTER = 0.3
"""The share of a frame's time that blurs it."""


def make_wall(samples: Sequence[Sample]) -> tuple[np.ndarray, np.ndarray]:
    """The photos side by side, a little lower than a frame, and their objects' boxes."""
    photos, boxes, left = [], [], 0
    for sample in samples:
        factor = min(1, (HEIGHT - 80) / sample.size[1])
        photo = PhotoFile(sample.path).pixels(tuple(round(side * factor) for side in sample.size))
        above = (HEIGHT - len(photo)) // 2
        margins = above, HEIGHT - len(photo) - above, 0, 0
        photos.append(cv2.copyMakeBorder(photo, *margins, cv2.BORDER_CONSTANT, value=(60, 80, 50)))
        boxes.append(factor * sample.objects.xyxy + [left, above] * 2)
        left += photo.shape[1]
    return np.hstack(photos), np.vstack(boxes)


def cut_leaf(wall: np.ndarray, boxes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A square of foliage that holds no object."""
    corners = rng.integers((0, 40), np.subtract((wall.shape[1], HEIGHT - 40), LEAF), (200, 2))
    left, top = corners[iou(np.hstack([corners, corners + LEAF]), boxes).sum(axis=1).argmin()]
    return wall[top : top + LEAF, left : left + LEAF]


def walk(length: float, rng: np.random.Generator) -> Iterator[float]:
    """The frame's left edge. Of every six moves, about one is a stop and one goes back."""
    place = speed = 0.0
    while place < length:
        wanted = rng.uniform(*SPEEDS) * rng.choice([1, 0, -1], p=[0.7, 0.15, 0.15])
        for _ in range(rng.integers(30, 90)):
            speed += 0.2 * (wanted - speed)
            yield (place := float(np.clip(place + speed, 0, length)))
            if place == length:
                break
    yield from [length] * 10


def film(wall: np.ndarray, boxes: np.ndarray, seed: int) -> Iterator[np.ndarray]:
    rng, shake, before = np.random.default_rng(seed), np.zeros(3), np.zeros(2)
    # Leaves hang in front, and so pass at nearly twice the speed.
    leaves = rng.uniform((0, 0, 0), (1.8 * wall.shape[1], HEIGHT, 180), (wall.shape[1] // 200, 3))
    foliage = [cut_leaf(wall, boxes, np.random.default_rng(n)) for n in range(len(leaves))]
    for place in walk(wall.shape[1] - WIDTH, rng):
        shake = 0.7 * shake + rng.normal(0, (3, 3, 0.25))
        corner, left = np.array([place, 0]) + shake[:2], max(0, int(place) - 64)
        matrix = cv2.getRotationMatrix2D((WIDTH / 2, HEIGHT / 2), shake[2], 1)
        matrix[:, 2] -= corner - (left, 0)
        part = wall[:, left : left + WIDTH + 128]
        frame = cv2.warpAffine(part, matrix, (WIDTH, HEIGHT), borderMode=cv2.BORDER_REPLICATE)
        frame = cv2.copyMakeBorder(frame, *[LEAF] * 4, cv2.BORDER_CONSTANT)
        for (x, y, angle), leaf in zip(leaves.tolist(), foliage, strict=True):
            if 0 <= (x := int(x - 1.8 * place + LEAF)) < WIDTH + LEAF:
                shape = (LEAF / 2, LEAF / 2), (LEAF, 0.4 * LEAF), angle
                outline = cv2.ellipse(np.zeros((LEAF, LEAF), np.uint8), shape, 1, cv2.FILLED)
                cv2.copyTo(leaf, outline, frame[int(y) + LEAF // 2 :, x:][:LEAF, :LEAF])
        frame = frame[LEAF:-LEAF, LEAF:-LEAF]
        smear, before = abs(corner - before) * SHUTTER, corner
        yield cv2.blur(frame, [1 + 2 * math.floor(side / 2) for side in smear])


def write_pan(samples: Sequence[Sample], path: Path, seed: int) -> int:
    """Gives the true count."""
    wall, boxes = make_wall(samples)
    writer = VideoWriter(path, RATE)
    for frame in film(wall, boxes, seed):
        writer.write(frame)
    writer.close()
    return len(boxes)
