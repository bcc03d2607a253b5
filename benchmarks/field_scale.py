"""Counting in made videos, and inputs far larger than memory."""

import json
import tempfile
from collections.abc import Sequence
from itertools import cycle, islice, product
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import opening
import panning
import rasterio

import fieldlens
from fieldlens.core.boxes import centres, sides
from fieldlens.core.images import PhotoFile, encode_jpeg
from fieldlens.datasets import Sample, read_dataset
from fieldlens.evaluation import score
from fieldlens.footage import VideoWriter

PHOTOS_A_PAN, PANS = 30, 3
TILE = 640


def test_samples(data: Path) -> Sequence[Sample]:
    return read_dataset(data, ["test"]).samples


def count_pans(data: Path, run: Path) -> dict[str, Any]:
    """Each pan goes along another third of the test photos. Times include the command's start."""
    samples, model, pans = test_samples(data), fieldlens.load(run), []
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(PANS):
            some, video = samples[seed::PANS][:PHOTOS_A_PAN], Path(folder, "pan.mp4")
            truth = panning.write_pan(some, video, seed)
            seconds, _, output = opening.timed(
                "-m", "fieldlens", "count", video, "--model", run, "--json"
            )
            result, stills = json.loads(output), sum(len(model(sample.path)) for sample in some)
            fps = round(result["frames"] / seconds, 1)
            pans.append(
                {"true": truth, "counted": result["total"], "in_photos": stills, "fps": fps}
            )
    return {"pans": pans}


def long_videos(data: Path, run: Path) -> dict[str, Any]:
    """At 640x360 and 30 frames a second: a camera that goes on along a row with no end."""
    wall, result = panning.make_wall(test_samples(data))[0][180:540], {}
    lefts = range(0, wall.shape[1] - 640, 12)
    with tempfile.TemporaryDirectory() as folder:
        for minutes in (6, 60):
            writer = VideoWriter(video := Path(folder, "row.mp4"), 30)
            for left in islice(cycle(lefts), minutes * 1800):
                writer.write(wall[:, left : left + 640])
            writer.close()
            command = "-m", "fieldlens", "count", video, "--model", run, "--out", folder
            seconds, peak_mb, _ = opening.timed(*command)
            result[f"{minutes} minutes"] = {"seconds": round(seconds, 1), "peak_mb": peak_mb}
    return result


def write_mosaic(samples: Sequence[Sample], path: Path, tiles_a_side: int) -> None:
    """Photos in a grid, stored as survey software does: in tiles, compressed, with no overviews."""
    photos = cycle([PhotoFile(s.path).pixels((TILE, TILE)).transpose(2, 0, 1) for s in samples])
    side, place = tiles_a_side * TILE, rasterio.Affine(0.002, 0, 500_000, 0, -0.002, 5_000_000)
    layout = {"tiled": True, "blockxsize": 320, "blockysize": 320, "bigtiff": "yes"}
    layout |= {"compress": "jpeg", "photometric": "ycbcr"}
    with rasterio.open(
        path, "w", "GTiff", side, side, 3, "EPSG:32633", place, "uint8", **layout
    ) as out:
        for top, left in product(range(0, side, TILE), repeat=2):
            out.write(next(photos), window=((top, top + TILE), (left, left + TILE)))


def large_mosaics(data: Path, run: Path, command: str) -> dict[str, Any]:
    result = {}
    with tempfile.TemporaryDirectory() as folder:
        for tiles_a_side in (22, 70):
            write_mosaic(test_samples(data), path := Path(folder, "field.tif"), tiles_a_side)
            arguments = command, path, "--model", run, "--out", Path(folder, "out")
            seconds, peak_mb, _ = opening.timed("-m", "fieldlens", *arguments)
            size = f"{(tiles_a_side * TILE) ** 2 / 1e9:.1f} gigapixels"
            result[size] = {"seconds": round(seconds, 1), "peak_mb": peak_mb}
    return result


def write_large_photos(data: Path, folder: Path) -> list[Path]:
    """Five of the psyllid paper's size, each a grid of test photos at their own scale."""
    photos = cycle([PhotoFile(sample.path).pixels() for sample in test_samples(data)])
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{number}.jpg" for number in range(5)]
    for path in paths:
        grid = cv2.vconcat([cv2.hconcat(list(islice(photos, 10))) for _ in range(6)])
        path.write_bytes(encode_jpeg(grid[:3384, :6016], quality=92))
    return paths


def label_ceiling(data: Path) -> dict[str, float]:
    """The scores of a finder that gives every training label's centre, and one size for all."""
    dataset = read_dataset(data, ["train"])
    half = (
        np.median(np.vstack([sides(sample.objects.xyxy) for sample in dataset.samples]), axis=0) / 2
    )
    rng, found = np.random.default_rng(0), []
    for sample in dataset.samples:
        boxes = np.hstack(
            [centres(sample.objects.xyxy) - half, centres(sample.objects.xyxy) + half]
        )
        found.append(
            fieldlens.Detections(boxes, rng.uniform(0.5, 1, len(boxes)), sample.objects.class_ids)
        )
    return {"ap50": round(score(dataset.samples, found, dataset.names).overall.ap50, 4)}
