"""Training and inference throughput on an NVIDIA GPU, beside Ultralytics. Prints JSON."""

import argparse
import csv
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
from contest import ask_peer, compare_latency, train_ours, train_peer
from race import STRONGEST_PEER

SHAPES = (320, 16), (640, 16)
"""The side of an input and the batch, which both tools are given alike."""
STEPS, PEER_EPOCHS = 600, 6


def our_training(data: Path, run: Path, side: int, batch: int) -> float:
    """Images a second, over the second half of the steps."""
    train_ours(data, run, 0, steps=STEPS, crop=side, batch=batch, validations=1, int8=False)
    with (run / "history.csv").open(encoding="utf-8-sig") as file:
        rows = [(int(row["step"]), float(row["seconds"])) for row in csv.DictReader(file)]
    steps, seconds = np.subtract(rows[-1], rows[len(rows) // 2])
    return round(batch * steps / seconds)


def peers_training(python: Path, data: Path, out: Path, side: int, batch: int) -> float:
    """Images a second, in its quickest epoch."""
    options = {"epochs": PEER_EPOCHS, "imgsz": side, "batch": batch, "device": 0}
    train_peer(python, data, out, STRONGEST_PEER, **options)
    epoch_ends = json.loads((out / "test.json").read_text())["epoch_ends"]
    images = len(list((out / "data/train").glob("*.jpg")))
    return round(images / np.diff(epoch_ends).min())


def measure(data: Path, work: Path, python: Path) -> dict[str, Any]:
    results: dict[str, Any] = {"gpu": torch.cuda.get_device_name(), "torch": torch.__version__}
    for side, batch in SHAPES:
        ours, peer = work / f"ours-{side}", work / f"peer-{side}"
        results[f"training-{side}px-batch-{batch}"] = {
            "scout": our_training(data, ours, side, batch),
            "peer": peers_training(python, data, peer, side, batch),
        }
    ask_peer(python, "onnx", peer, side)
    photos = data / "test/images"
    for name, ending, sources in [
        ("photo", "", sorted(photos.iterdir())),
        ("folder", "-folder", [photos]),
    ]:
        contenders = {
            "scout": [sys.executable, f"cuda{ending}", ours],
            "peer-float16": [python, f"peer-cuda-{side}{ending}", peer / "last.pt"],
            "peer-onnx": [python, f"peer-cuda-{side}{ending}", peer / "last.onnx"],
        }
        results[f"inference-{name}"] = compare_latency(contenders, sources)
    return results


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a data set with a test split of 640 px images")
    parser.add_argument("--peer-python", type=Path, default=Path(".peer/bin/python"))
    parser.add_argument("--work", type=Path, default=Path("runs/benchmarks/gpu"))
    options = parser.parse_args()
    places = options.data.resolve(), options.work.resolve(), options.peer_python.absolute()
    print(json.dumps(measure(*places), indent=1))
