"""What one trained row of a study, with one seed, came to."""

import csv
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import msgspec
import numpy as np

from fieldlens.core.files import PathLike, write_atomically
from fieldlens.core.versioned_json import dump_versioned, parse_versioned
from fieldlens.deployment.latency import take_turns
from fieldlens.evaluation import evaluate
from fieldlens.evaluation.scores import HEADLINE
from fieldlens.runtime import load
from fieldlens.training import Run
from fieldlens.training.run_folder import HISTORY, reading

FORMAT_VERSION = 1

_TIMED_SECONDS = 1


@dataclass(frozen=True)
class Trial:
    split: str
    figures: dict[str, float]
    curve: list[dict[str, float]]
    """The epoch and the figures of each validation during training."""
    boxes: dict[str, list[list[float]]]
    """By image: each confident box, and the index of the object that it found or -1."""
    leaking: int = 0

    @property
    def best_epoch(self) -> float:
        return max(self.curve, key=lambda point: point["ap50_95"])["epoch"]


def score_run(run: Run, data: PathLike, split: str) -> Trial:
    """Score a finished run once, and keep the result beside it."""
    path = run.path / "trial.json"
    if path.exists():  # a file that is not ours is refused here, and so never replaced
        content, _ = parse_versioned(path.read_bytes(), FORMAT_VERSION, path)
        with reading(path):
            stored = msgspec.convert(content, Trial)
        if stored.split == split and path.stat().st_mtime >= run.model_file.stat().st_mtime:
            return stored
    scores = evaluate(data, run, split=split).scores
    with (run.path / HISTORY).open(encoding="utf-8-sig", newline="") as file:
        validations = [row for row in csv.DictReader(file) if row["ap50_95"]]
    trial = Trial(
        split,
        {name: getattr(scores.overall, name) or 0.0 for name in HEADLINE},
        [{name: float(row[name]) for name in ("epoch", *HEADLINE)} for row in validations],
        {o.sample.name: np.c_[o.found.xyxy, o.objects].round(1).tolist() for o in scores.counted},
        scores.leaking,
    )
    write_atomically(path, dump_versioned(FORMAT_VERSION, asdict(trial)))
    return trial


def frames_per_second(runs: Sequence[Run], images: Sequence[Path]) -> list[float]:
    """From file to boxes, one at a time."""
    times = take_turns([load(run) for run in runs], images, _TIMED_SECONDS)
    return [1000 / float(np.median(ms)) for ms in times]
