"""How far counts can be trusted, on every set of boxes, with default settings.

Each job trains on a part of a training split and counts the test split. A stopped benchmark goes
on from its results file.
"""

import argparse
import json
import re
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from filelock import FileLock

import fieldlens
from fieldlens.core.boxes import has_centre_in
from fieldlens.core.images import PhotoFile, resize
from fieldlens.datasets import Dataset, Sample, read_dataset
from fieldlens.datasets.centres import as_points
from fieldlens.datasets.conversion import write_dataset
from fieldlens.evaluation import score
from fieldlens.evaluation.evaluator import detect_samples
from fieldlens.jobs.census import take_census
from fieldlens.jobs.sources import open_sources
from fieldlens.totals.estimator import Estimator, draw_order, weights_for

SETS = (
    *("pear", "apple", "tomato", "green-cherry", "grapes"),
    *("aphids", "whitefly", "cauliflower", "strawberry-uav", "sesame"),
)
FEW, OTHER_PHOTOS, PATCHES, ESTIMATES = 100, 8, 40, 400
CHANGES = {
    "halved": lambda image: resize(image, (image.shape[1] // 2, image.shape[0] // 2)),
    "doubled": lambda image: cv2.resize(image, None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC),
    "turned": lambda image: cv2.rotate(image, cv2.ROTATE_90_CLOCKWISE),
}


@dataclass(frozen=True)
class Bench:
    data: Path
    work: Path
    few_budget: dict[str, float]
    all_budget: dict[str, float]

    def few_labels(self, name: str, draw: int, points: bool = False) -> dict[str, Any]:
        """Random photos, until they have `FEW` objects."""
        run, photos = self.few_run(name, draw, points), self.work / f"{name}-{draw}-{points}-data"
        if not photos.exists():
            whole = split(self.data / name, "train")
            order = np.random.default_rng(draw).permutation(len(whole.samples))
            objects = np.cumsum([len(whole.samples[index].objects) for index in order])
            drawn = [whole.samples[index] for index in order[: np.searchsorted(objects, FEW) + 1]]
            if points:
                drawn = [as_points(sample, range(len(whole.names))) for sample in drawn]
            write_dataset(replace(whole, samples=tuple(drawn)), "labelme", photos)
        trained = fieldlens.train(photos, run, seed=draw, resume=True, **self.few_budget)
        return counted(self.data / name, run) | {"trust": trained.scores["trust"]}

    def all_labels(self, name: str) -> dict[str, Any]:
        data, run = self.data / name, self.work / name
        trained = fieldlens.train(data, run, resume=True, **self.all_budget)
        by_threshold = fieldlens.evaluate(data, run, conf=best_f1_threshold(data, run)).scores
        return counted(data, run) | {
            "trust": trained.scores["trust"],
            "total_error_by_threshold": total_error(by_threshold.counts),
            "photo_error_by_threshold": round(by_threshold.count_mae, 2),
        }

    def steadiness(self, name: str) -> dict[str, float]:
        """How far the total moves."""
        model, totals = fieldlens.load(self.work / name), dict.fromkeys(["same", *CHANGES], 0)
        for sample in split(self.data / name, "test").samples:
            image = PhotoFile(sample.path).pixels()
            totals["same"] += len(model(image))
            for change, changed in CHANGES.items():
                totals[change] += len(model(changed(image)))
        return {change: round(totals[change] / totals["same"] - 1, 3) for change in CHANGES}

    def unfamiliar(self, name: str) -> dict[str, float]:
        """The shares that are marked, and of the detection time that marking takes."""
        model, own = fieldlens.load(self.work / name), split(self.data / name, "test").samples
        others = [split(self.data / other, "test").samples for other in SETS if other != name]
        spread = [s for some in others for s in some[:: max(1, len(some) // OTHER_PHOTOS)]]
        seconds, marks = np.zeros(2), []
        for sample in own:
            photo, started = PhotoFile(sample.path), time.perf_counter()
            found, scale = model.detect(photo, None, None)
            detected = time.perf_counter()
            marks.append(model.is_unfamiliar(photo, scale, found))
            seconds += detected - started, time.perf_counter() - detected
        return {
            "own": round(float(np.mean(marks)), 3),
            "other": round(np.mean([model.examine(s.path).is_unfamiliar for s in spread]), 3),
            "time": round(seconds[1] / seconds[0], 3),
        }

    def intervals(self, name: str, is_poor: bool) -> dict[str, float]:
        """The labels stand for the person. The poor detector is that of another crop."""
        other = SETS[(SETS.index(name) + len(SETS) // 2) % len(SETS)]
        model = fieldlens.load(self.work / (other if is_poor else name))
        labels = {s.path.name: s.objects.xyxy for s in split(self.data / name, "test").samples}
        sources = open_sources([s.path for s in split(self.data / name, "test").samples])
        census = take_census(sources, model, None, None, self.work / f"{name}-{is_poor}-census")
        patches = zip(census.images, census.windows, strict=True)
        truth = np.array([has_centre_in(labels[image], window).sum() for image, window in patches])
        expected, rows = np.array(census.expected), []
        for seed in range(ESTIMATES):
            order = draw_order(weights_for(expected), seed)
            counts = truth[order[:PATCHES]].tolist()
            _, low, high = Estimator(expected, weights_for(expected), order, counts).interval()
            rows.append((low <= truth.sum() <= high, (high - low) / 2 / truth.sum()))
        coverage, half_width = np.mean(rows, axis=0).round(3).tolist()
        return {"patches": len(truth), "coverage": coverage, "half_width": half_width}

    def few_run(self, name: str, draw: int, points: bool) -> Path:
        return self.work / f"{name}-{draw}{'-points' if points else ''}"

    def jobs(self, draws: int) -> Iterator[tuple[str, Callable[[], dict[str, Any]]]]:
        for name in SETS:
            yield f"all/{name}", partial(self.all_labels, name)
            yield f"points/{name}", partial(self.few_labels, name, 0, points=True)
            for draw in range(draws):
                yield f"few/{name}/{draw}", partial(self.few_labels, name, draw)
        for name in SETS:
            yield f"steadiness/{name}", partial(self.steadiness, name)
            yield f"unfamiliar/{name}", partial(self.unfamiliar, name)
            yield f"good-detector/{name}", partial(self.intervals, name, is_poor=False)
            yield f"poor-detector/{name}", partial(self.intervals, name, is_poor=True)


@cache
def split(data: Path, name: str) -> Dataset:
    return read_dataset(data, [name])


def total_error(counts: np.ndarray) -> float:
    true, found = counts.sum(axis=0).tolist()
    return round(found / true - 1, 3)


def counted(data: Path, run: Path) -> dict[str, Any]:
    scores = fieldlens.evaluate(data, run, match="centre").scores
    return {
        "total_error": total_error(scores.counts),
        "photo_error": round(scores.count_mae, 2),
        "centre_f1": round(scores.overall.f1, 3),
    }


def best_f1_threshold(data: Path, run: Path) -> float:
    """The usual rule, for the same weights: a threshold from the validation photos alone."""
    model = fieldlens.load(run)
    val: Sequence[Sample] = [
        s for s in split(data, "train").samples if s.fingerprint in model.info.validated_on
    ]
    found = detect_samples(model, val)[0]
    own = [replace(seen, scores=model.own_scores(seen.scores)) for seen in found.values()]
    match = "centre" if model.info.finds_centres else "iou"
    return float(model.reported(score(list(found), own, model.names, match=match).threshold))


def budget(text: str) -> dict[str, float]:
    name, value = text.split("=")
    return {name: float(value) if name == "minutes" else int(value)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds pear, apple and the rest")
    parser.add_argument("--work", type=Path, default=Path("runs/benchmarks/counts"))
    parser.add_argument("--results", type=Path, default=Path(__file__).with_name("counts.json"))
    parser.add_argument("--only", default="", help="run the jobs whose name has this pattern")
    parser.add_argument("--draws", type=int, default=3)
    parser.add_argument("--few", type=budget, default="minutes=1", help="or steps=N")
    parser.add_argument("--all", type=budget, default="minutes=3", help="or steps=N")
    options = parser.parse_args()

    def stored() -> dict[str, Any]:
        return json.loads(options.results.read_text()) if options.results.exists() else {}

    bench = Bench(options.data.resolve(), options.work.resolve(), options.few, options.all)
    bench.work.mkdir(parents=True, exist_ok=True)
    for name, job in bench.jobs(options.draws):
        if re.search(options.only, name) and name not in stored():
            result = job()
            with FileLock(bench.work / "results.lock"):  # several processes may share the jobs
                results = stored() | {name: result, "budgets": [options.few, options.all]}
                options.results.write_text(json.dumps(results, indent=1, sort_keys=True) + "\n")
            print(name, result, flush=True)


if __name__ == "__main__":
    main()
