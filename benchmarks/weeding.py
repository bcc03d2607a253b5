"""Weed maps beside the vegetable paper's method: accuracy, robustness and frames a second."""

import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import opening

import fieldlens
from fieldlens.core.images import PhotoFile, resize
from fieldlens.evaluation.weed_scores import crop_boxes, figures, tally
from fieldlens.footage import VideoWriter

COMPARED = "seeded", "paper"
FRAME, FRAMES = (1280, 720), 600
BOX_ERROR = 0.07


def gains(*values: float) -> Callable[[np.ndarray], np.ndarray]:
    return lambda image: cv2.transform(image, np.diag(values))


def half_shaded(image: np.ndarray) -> np.ndarray:
    left, right = np.hsplit(image, 2)
    return np.hstack([gains(0.36, 0.39, 0.45)(left.copy()), right])


def resaved(factor: float) -> Callable[[np.ndarray], np.ndarray]:
    def change(image: np.ndarray) -> np.ndarray:
        scaled = resize(image, (round(image.shape[1] * factor), round(image.shape[0] * factor)))
        return cv2.imdecode(cv2.imencode(".jpg", scaled[..., ::-1])[1], cv2.IMREAD_COLOR_RGB)

    return change


CONDITIONS = {
    "as taken": np.copy,
    "dim": gains(0.4, 0.4, 0.4),
    "overexposed": gains(1.6, 1.6, 1.6),
    "warm": gains(1.12, 1, 0.82),
    "cool": gains(0.88, 1, 1.15),
    "half shaded": half_shaded,
    "hazy": lambda image: cv2.convertScaleAbs(image, alpha=0.6, beta=95),
    "640 px": resaved(0.5),
    "3840 px": resaved(3),
}


def rounded(row: dict[str, float | None]) -> dict[str, float]:
    return {name: round(value, 4) for name, value in row.items() if value is not None}


def on_unseen_half(data: Path) -> dict[str, Any]:
    """Every second photo: the constants were chosen on the others."""
    paths = sorted((data / "images").iterdir())[1::2]
    images = [PhotoFile(path).pixels() for path in paths]
    truths = [cv2.imread(str(data / f"masks/{path.stem}.png"), 0) for path in paths]

    def scored(method: str, change: Callable, box_error: float = 0.0) -> dict[str, float]:
        mapper, counts = fieldlens.WeedMapper(crop_boxes, method=method), Counter()
        rng = np.random.default_rng(0)
        for image, truth in zip(map(change, images), truths, strict=True):
            truth = cv2.resize(truth, image.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
            crops = crop_boxes(truth)
            sides = np.tile(crops.xyxy[:, 2:] - crops.xyxy[:, :2], 2)
            crops = crops.with_boxes(crops.xyxy + sides * rng.normal(0, box_error, sides.shape))
            counts.update(tally(mapper.around(image, crops), truth, has_weeds=True))
        return rounded(figures(counts))

    def on_bare_soil(method: str) -> dict[str, int]:
        mapper = fieldlens.WeedMapper(
            lambda _: fieldlens.Detections.empty(), method=method, min_area=25, fallow=True
        )
        windows = [
            np.s_[y : y + 192, x : x + 256] for y in range(0, 960, 192) for x in range(0, 1280, 256)
        ]
        near_plants = (cv2.dilate(truth, np.ones((31, 31), np.uint8)) for truth in truths)
        bare = [
            i[w]
            for i, near in zip(images, near_plants, strict=True)
            for w in windows
            if not near[w].any()
        ]
        return {"patches": len(bare), "with_weeds": sum(len(mapper(patch)) > 0 for patch in bare)}

    return {
        method: {name: scored(method, change) for name, change in CONDITIONS.items()}
        | {"loose boxes": scored(method, np.copy, BOX_ERROR), "bare soil": on_bare_soil(method)}
        for method in COMPARED
    }


def by_method(data: Path, run: Path | None, methods: tuple[str, ...]) -> dict[str, Any]:
    scores = fieldlens.evaluate_weeds(data, run, methods=methods).methods
    return {name: rounded(row) for name, row in scores.items()}


def frames_a_second(data: Path, run: Path) -> dict[str, float]:
    """On a made video: each test photo, enlarged, drifts through the frame for ten frames."""
    photos = [PhotoFile(path).pixels((1280, 960)) for path in sorted(data.glob("test/images/*"))]
    frames = [photos[n // 10][(top := 24 * (n % 10)) : top + FRAME[1]] for n in range(FRAMES)]
    marks = [time.perf_counter() for _ in fieldlens.WeedMapper(run).video(frames)]
    result = {"python_one_at_a_time": (FRAMES - 1) / (marks[-1] - marks[0])}
    result["python_median_ms"] = 1000 * statistics.median(np.diff(marks))
    with tempfile.TemporaryDirectory() as folder:
        writer = VideoWriter(video := Path(folder, "made.mp4"), 30)
        for frame in frames:
            writer.write(frame)
        writer.close()
        command = "-m", "fieldlens", "weeds", video, "--model", run, "--nozzles=8", "--rows=4"
        for name, options in {
            "command": (),
            "command_tables_only": ("--no-masks", "--no-pictures"),
        }.items():
            result[name] = (
                FRAMES / opening.timed(*command, "--out", Path(folder, name), *options)[0]
            )
    return {name: round(value, 1) for name, value in result.items()}
