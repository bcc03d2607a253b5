"""Time opening and checking made data sets of 2,000 and 20,000 labelled 640 px images."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import cv2
import numpy as np

import fieldlens
from fieldlens.core.parallel import map_ahead, usable_cores

SIDE, BOXES, COPY_EVERY = 640, 12, 50
OPEN = "import sys; from fieldlens.datasets import read_dataset; read_dataset(sys.argv[1])"
# A small process in between, since a child's peak memory starts from that of its parent.
STOPWATCH = """import resource, subprocess, sys, time
started, status = time.perf_counter(), subprocess.call(sys.argv[1:])
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(f"\\n[{time.perf_counter() - started}, {peak}, {status}]")"""


def texture(number: int) -> np.ndarray:
    """Detail at every scale, and about as many bytes of JPEG as a photo of a tree."""
    rng, image = np.random.default_rng(number), np.full((5, 5, 3), 128, np.uint8)
    for side in (10, 20, 40, 80, 160, 320, SIDE):
        noise = rng.integers(-24, 25, (side, side), np.int8)
        larger = cv2.resize(image, (side, side))
        image = cv2.add(larger, cv2.merge([noise] * 3), dtype=cv2.CV_8U)
    return image


def make(folder: Path, count: int) -> None:
    """A tenth is validation, and every `COPY_EVERY`th image a mirrored part of a training one."""

    def write(number: int) -> None:
        split, image = (
            "train" if number % 10 else "val",
            texture(number + (number % COPY_EVERY == 0)),
        )
        if number % COPY_EVERY == 0:
            image = cv2.resize(image[64:576, 575:63:-1], (SIDE, SIDE))
        cv2.imwrite(
            str(folder / split / f"images/{number}.jpg"), image, [cv2.IMWRITE_JPEG_QUALITY, 85]
        )
        centres = np.random.default_rng(number).uniform(0.1, 0.9, (BOXES, 2))
        lines = "".join(f"0 {x:.6f} {y:.6f} 0.070000 0.080000\n" for x, y in centres)
        (folder / split / f"labels/{number}.txt").write_text(lines)

    for part in ("train/images", "train/labels", "val/images", "val/labels"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    list(map_ahead(write, range(count), usable_cores()))
    (folder / "classes.txt").write_text("pear\n")


def timed(
    *arguments: object, allowed: tuple[int, ...] = (0,), python: object = sys.executable
) -> tuple[float, int, bytes]:
    """Wall seconds, peak megabytes and output of a new Python process, on Linux."""
    output = subprocess.run(
        [sys.executable, "-c", STOPWATCH, *map(str, (python, *arguments))],
        stdout=subprocess.PIPE,
        check=True,
    ).stdout
    output, _, figures = output.rstrip().rpartition(b"\n")
    seconds, kilobytes, status = json.loads(figures)
    if status not in allowed:
        raise SystemExit(f"{arguments} ended with status {status}")
    return round(seconds, 2), kilobytes // 1024, output


def measure(folder: Path) -> dict[str, Any]:
    open_seconds, open_mb, _ = timed("-c", OPEN, folder)
    cached_seconds = timed("-c", OPEN, folder)[0]  # the first may have waited for the disk
    seconds, megabytes, output = timed("-m", "fieldlens", "check", folder, "--json", allowed=(0, 1))
    result = json.loads(output)
    Path(result["sheet"]).unlink()
    return {
        "images": result["images"],
        "open_seconds": open_seconds,
        "open_again_seconds": cached_seconds,
        "open_mb": open_mb,
        "check_seconds": seconds,
        "check_mb": megabytes,
        "leaks": len(result["leaks"]),
    }


def measure_made(folder: Path, count: int) -> dict[str, Any]:
    if not (folder / "classes.txt").exists():
        make(folder, count)
    result = measure(folder) | {"planted": count // COPY_EVERY}
    for label_format in ("voc", "coco", "labelme"):
        with tempfile.TemporaryDirectory(dir=folder.parent) as converted:
            fieldlens.convert(folder, converted, to=label_format)
            result[f"open_{label_format}_seconds"] = timed("-c", OPEN, converted)[0]
    return result
