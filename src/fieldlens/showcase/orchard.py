"""Drawn orchard scenes, with exact labels."""

from pathlib import Path

import cv2
import numpy as np

from fieldlens.core.arrays import Boxes, Floats, Indices, Pixels, Size
from fieldlens.core.boxes import as_boxes, clip, iou
from fieldlens.core.detections import Detections
from fieldlens.core.images import encode_jpeg
from fieldlens.datasets import Dataset, Sample
from fieldlens.datasets.writer import write_labels

FRUIT = {"apple": ((205, 45, 40), 0.95), "pear": ((185, 195, 70), 1.25)}
"""Each kind's colour, and its height over its width."""


def draw_scene(size: Size, rng: np.random.Generator) -> tuple[Pixels, Boxes, Indices]:
    """Fruit among branches and leaves, some of it half hidden."""
    width, height = size
    sky_to_grass = np.linspace((150, 195, 235), (70, 105, 50), height).astype(np.uint8)
    image = np.repeat(sky_to_grass[:, None], width, axis=1)
    for _ in range(6):
        ends = rng.integers(0, size, (2, 2)).tolist()
        cv2.line(image, ends[0], ends[1], (85, 62, 42), int(rng.integers(3, 10)), cv2.LINE_AA)
    _draw_leaves(image, width * height // 450, rng)

    boxes = as_boxes([])
    class_ids: list[int] = []
    for _ in range(rng.poisson(width * height / 22_000) + 1):
        class_id = int(rng.integers(len(FRUIT)))
        colour, tallness = list(FRUIT.values())[class_id]
        centre = rng.integers(12, np.subtract(size, 12))
        radii = np.round(rng.uniform(13, 26) * np.array([1, tallness]))
        box = clip(as_boxes([centre - radii, centre + radii + 1]), (0, 0, *size))
        if iou(box, boxes).max(initial=0) < 0.12:
            tint = np.multiply(colour, rng.uniform(0.85, 1.15, 3))
            for light in np.linspace(0, 0.9, 10):  # ever smaller and brighter, towards the sun
                at, axes = centre - 0.35 * light * radii, radii * (1 - light)
                _draw_ellipse(image, at, axes, 0, tint * (0.7 + 0.5 * light) + 70 * light**4)
            boxes, class_ids = np.vstack([boxes, box]), [*class_ids, class_id]
    _draw_leaves(image, width * height // 9000, rng)
    lit = image * rng.uniform(0.75, 1.1) + rng.normal(0, 4, (height, width, 1))
    return lit.clip(0, 255).astype(np.uint8), boxes, np.array(class_ids, np.int64)


def write_orchard(folder: Path, counts: dict[str, int], size: Size = (512, 384)) -> None:
    """Write a YOLO data set with so many scenes in each split."""
    rng = np.random.default_rng(0)
    for split, count in counts.items():
        (folder / split / "images").mkdir(parents=True, exist_ok=True)
        samples = []
        for number in range(count):
            image, boxes, class_ids = draw_scene(size, rng)
            path = folder / split / "images" / f"{split}{number:03}.jpg"
            path.write_bytes(encode_jpeg(image))
            samples.append(Sample(path, path.name, size, Detections.labels(boxes, class_ids)))
        write_labels(Dataset(tuple(FRUIT), tuple(samples)), "yolo", folder / split / "labels")


def _draw_leaves(image: Pixels, count: int, rng: np.random.Generator) -> None:
    for _ in range(count):
        centre = rng.uniform(0, image.shape[1::-1])
        axes = rng.uniform(10, 22) * np.array([1, 0.4])
        green = rng.uniform((35, 95, 25), (85, 150, 60)) * rng.uniform(0.55, 1.15)
        _draw_ellipse(image, centre, axes, rng.uniform(0, 180), green)


def _draw_ellipse(
    image: Pixels, centre: Floats, axes: Floats, angle: float, colour: Floats
) -> None:
    shape = tuple(centre.tolist()), tuple((2 * axes).tolist()), angle
    cv2.ellipse(image, shape, colour.tolist(), cv2.FILLED, cv2.LINE_AA)
