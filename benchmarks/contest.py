"""Train fieldlens and Ultralytics, each in a process of its own, and score them alike."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import opening
import yaml

import fieldlens
from fieldlens.datasets import Dataset, Sample, read_dataset
from fieldlens.datasets.training_data import prepare_data
from fieldlens.datasets.writer import write_labels
from fieldlens.evaluation import Scores, score

HERE = Path(__file__).parent
FIGURES = "ap50", "ap50_95", "precision", "recall", "count_mae"
LATENCY_ROUNDS = 3
# The peer gets the allocator settings that fieldlens gives itself.
PEER_ENV = os.environ | {
    "MALLOC_MMAP_THRESHOLD_": str(1 << 30),
    "MALLOC_TRIM_THRESHOLD_": str(1 << 31),
}


def figures(scores: Scores) -> dict[str, float]:
    everything = scores.as_json()
    return {name: round(everything[name], 4) for name in FIGURES}


def train_ours(data: Path, run: Path, seed: int, **settings: object) -> dict[str, Any]:
    command = ["-m", "fieldlens", "train", data, "--out", run, "--overwrite", f"--seed={seed}"]
    command += [f"--model={settings.pop('model', 'scout')}"]
    seconds, megabytes, _ = opening.timed(
        *command, *(f"--set={k}={v}" for k, v in settings.items())
    )
    tested = fieldlens.evaluate(data, run, split="test")
    cost = {"peak_mb": megabytes, "wall_seconds": round(seconds)}
    return figures(tested.scores) | cost | {"engine": tested.engine}


def copy_for_peer(data: Path, folder: Path) -> Path:
    """A copy with our own train and val split; the peer writes caches into its data."""
    prepared, test = prepare_data(data, size=None), test_split(data)
    splits = {"train": prepared.train, "val": prepared.val, "test": test.samples}
    for split, samples in splits.items():
        renamed = tuple(replace(sample, name=peer_name(sample)) for sample in samples)
        write_labels(Dataset(test.names, renamed), "yolo", folder / split)
        for sample in renamed:
            (folder / split / sample.name).write_bytes(sample.path.read_bytes())
    index = {"train": "train", "val": "val", "names": list(test.names)}
    (folder / "data.yaml").write_text(yaml.safe_dump(index))
    return folder / "data.yaml"


def test_split(data: Path) -> Dataset:
    return read_dataset(data, ["test"]).renumbered(read_dataset(data, ["train"]).names)


def peer_name(sample: Sample) -> str:
    return f"{sample.path.stem}.jpg"


def train_peer(
    python: Path, data: Path, out: Path, model: str, **options: object
) -> dict[str, Any]:
    index = copy_for_peer(data, out / "data")
    _ask_peer(python, "train", model, index, out, json.dumps(options))
    result = json.loads((out / "test.json").read_text())
    about = {"model": Path(model).name, "ultralytics": result["version"]}
    return about | {"wall_seconds": round(result["seconds"])} | _peers_scores(result["found"], data)


def export_peer(python: Path, data: Path, out: Path, side: int) -> tuple[Path, dict[str, float]]:
    """The OpenVINO INT8 form of a trained peer, which is its fastest, and its test scores."""
    folder = out / f"int8-{side}_openvino_model"
    if not (folder / "test.json").exists():
        _ask_peer(python, "export", out, side, folder)
    return folder, _peers_scores(json.loads((folder / "test.json").read_text()), data)


def compare_latency(commands: dict[str, list[Any]], images: Sequence[Path]) -> dict[str, Any]:
    """Contenders take turns, so that a slow spell of the machine falls on them all."""
    times: dict[str, list[float]] = {name: [] for name in commands}
    for _ in range(LATENCY_ROUNDS):
        for name, (python, *arguments) in commands.items():
            command = map(str, [python, HERE / "latency.py", *arguments, *images])
            env = None if python == sys.executable else PEER_ENV
            times[name] += json.loads(subprocess.check_output(command, env=env).splitlines()[-1])
    return {
        name: {"median_ms": np.median(ms).round(2), "p99_ms": np.percentile(ms, 99).round(2)}
        for name, ms in times.items()
    }


def _ask_peer(python: Path, *arguments: object) -> None:
    subprocess.run([python, HERE / "peer.py", *map(str, arguments)], env=PEER_ENV, check=True)


def _peers_scores(found: dict[str, list[list[float]]], data: Path) -> dict[str, float]:
    test = test_split(data)
    rows = (np.float32(found[peer_name(sample)]).reshape(-1, 6) for sample in test.samples)
    boxes = [fieldlens.Detections(r[:, :4], r[:, 4], r[:, 5].astype(int)) for r in rows]
    scored = figures(score(test.samples, boxes, test.names, threshold=0.25))
    return {name: scored[name] for name in ("ap50", "ap50_95", "count_mae")}
