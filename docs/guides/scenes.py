"""Draw the photos, videos and labels that the guides use, or remake the guides' pictures."""

import argparse
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from fieldlens.footage import VideoWriter
from fieldlens.showcase.orchard import draw_scene, write_orchard

SIZE = 512, 384
PICTURES = {
    "count.jpg": "found/pictures/tree1.jpg",
    "train.jpg": "sorted/pictures/tree2.jpg",
    "weeds.jpg": "map/pictures/bed1.jpg",
    "compare.jpg": "heat/tree3.heat.jpg",
}
"""Each picture of the guides, and the result of their commands that it is a copy of."""


def draw_bed(size, rng):
    """Two rows of cabbages among weeds, seen from above, and the cabbages' boxes."""
    width, height = size
    grains = (rng.uniform(0.85, 1.15, (height // side, width // side)) for side in (2, 7, 40))
    light = np.prod([cv2.resize(grain, size) for grain in grains], axis=0)
    image = (light[..., None] * (128, 100, 76)).astype(np.uint8)

    sown = [(x, y * height) for x in range(85, width - 60, 170) for y in (0.27, 0.73)]
    cabbages = np.array(sown) + rng.uniform(-18, 18, (len(sown), 2))
    for centre in rng.uniform(0, size, (width * height // 6000, 2)):
        if np.linalg.norm(cabbages - centre, axis=1).min() > 72:
            _draw_plant(image, centre, rng.uniform(9, 20), 5, 0.25, (105, 165, 50), rng)
    boxes = []
    for centre in cabbages:
        radius = rng.uniform(30, 44)
        _draw_plant(image, centre, radius, 8, 0.8, (70, 135, 85), rng)
        _draw_plant(image, centre, 0.55 * radius, 5, 0.9, (115, 175, 120), rng)
        boxes.append([*centre, 2 * radius, 2 * radius])
    return image, np.array(boxes)


def _draw_plant(image, centre, radius, leaves, leaf_width, colour, rng):
    for angle in rng.uniform(0, 360) + np.linspace(0, 360, leaves, endpoint=False):
        direction = np.array([np.cos(np.radians(angle)), np.sin(np.radians(angle))])
        leaf = (centre + direction * radius / 2).tolist(), (radius, radius * leaf_width), angle
        shade = np.multiply(colour, rng.uniform(0.8, 1.15)).tolist()
        cv2.ellipse(image, leaf, shade, cv2.FILLED, cv2.LINE_AA)


def write_cabbages(folder, count, rng):
    """Photos with YOLO labels beside them. Only the crop is labelled."""
    for number in range(count):
        image, boxes = draw_bed(SIZE, rng)
        save(image, folder / f"{number:03}.jpg")
        rows = np.insert(boxes / (*SIZE, *SIZE), 0, 0, axis=1)
        np.savetxt(folder / f"{number:03}.txt", rows, fmt="%.5g")
    (folder / "classes.txt").write_text("cabbage\n", encoding="utf-8")


def pan(scene):
    """The frames of a camera that moves along a wide scene."""
    lefts = range(0, scene.shape[1] - SIZE[0] + 1, 32)
    return [scene[:, left : left + SIZE[0]].copy() for left in lefts]


def save(image, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(image).save(path, quality=90)


def draw_all(folder):
    rng = np.random.default_rng(1)
    write_orchard(folder / "orchard", {"train": 60, "test": 12}, SIZE)
    write_cabbages(folder / "cabbages", 30, rng)
    for number in (1, 2, 3):
        tree, fruit, _ = draw_scene(SIZE, rng)
        save(tree, folder / f"photos/tree{number}.jpg")
        save(draw_bed(SIZE, rng)[0], folder / f"beds/bed{number}.jpg")
        print(f"photos/tree{number}.jpg has {len(fruit)} fruit")
    wide = 3 * SIZE[0], SIZE[1]
    row, fruit, _ = draw_scene(wide, rng)
    writer = VideoWriter(folder / "row.mp4", 10)
    for frame in pan(row):
        writer.write(frame)
    writer.close()
    for number, frame in enumerate(pan(draw_bed(wide, rng)[0])):
        save(frame, folder / f"pass/{number:03}.jpg")
    print(f"row.mp4 has {len(fruit)} fruit")


def copy_pictures(folder, out):
    for name, result in PICTURES.items():
        with Image.open(folder / result) as picture:
            picture.thumbnail((1100, 1100))
            picture.save(out / name, quality=80, optimize=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the guides' commands are run")
    parser.add_argument(
        "--pictures",
        action="store_true",
        help="after those commands, copy their pictures from the folder to beside this script",
    )
    arguments = parser.parse_args()
    if arguments.pictures:
        copy_pictures(arguments.folder, Path(__file__).parent)
    else:
        draw_all(arguments.folder)
