"""Train, resume, export and detect on a GPU, and compare each result with the CPU's.

It draws its own data and downloads nothing. The exit status is 0 if every check passes, 1 if one
fails, and 2 if the device cannot be used.
"""

import argparse
import csv
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

import fieldlens
from fieldlens.core.boxes import iou
from fieldlens.deployment.latency import take_turns
from fieldlens.showcase.orchard import write_orchard
from fieldlens.training import Run
from fieldlens.training.hardware import choose_hardware
from fieldlens.training.run_folder import CHECKPOINT

SETTINGS = {
    "backbone_weights": "random",
    "steps": 600,
    "batch": 8,
    "crop": 128,
    "learning_rate": 0.006,
    "patience": 1,
}
LEAST_AP50, AP50_TOLERANCE = 0.8, 0.1
"""Two trainings round differently, and so differ as much as two seeds do."""
SAME_BOX_IOU, LEAST_AGREEMENT = 0.9, 0.95
TIMING_SECONDS = 3


class Check(NamedTuple):
    passed: bool
    finding: str


def train_and_kill(data: Path, run: Run, device: str) -> Check:
    command = [sys.executable, "-m", "fieldlens", "train", data, "--out", run, "--device", device]
    command += [f"--set={name}={value}" for name, value in SETTINGS.items()]
    checkpoint = run.path / CHECKPOINT
    with subprocess.Popen(command, stdout=sys.stderr) as process:
        while process.poll() is None and not checkpoint.exists():
            time.sleep(0.05)
        process.kill()
    return Check(checkpoint.exists(), f"train on {device}, and kill it after a checkpoint")


def patches_a_second(run: Run) -> float:
    with (run.path / "history.csv").open(encoding="utf-8-sig") as file:
        last = list(csv.DictReader(file))[-1]
    return int(last["step"]) * SETTINGS["batch"] / float(last["seconds"])


def compare_training(data: Path, run: Run, device: str) -> Check:
    fieldlens.train(data, run, device=device, resume=True)
    reference = fieldlens.train(data, run.path.with_name("cpu"), settings=SETTINGS, device="cpu")
    ours, theirs = (
        fieldlens.evaluate(data, one.model_file).scores.overall.ap50 for one in (run, reference)
    )
    return Check(
        ours >= max(LEAST_AP50, theirs - AP50_TOLERANCE),
        f"resume on {device}: AP50 {ours:.3f} at {patches_a_second(run):.0f} images a second; "
        f"on the CPU {theirs:.3f} at {patches_a_second(reference):.0f}",
    )


def agreement(first: fieldlens.Model, second: fieldlens.Model, photos: Sequence[Path]) -> float:
    """The share of the first's boxes that the second has too, be it just under its threshold."""
    is_shared = []
    for photo in photos:
        sure, any_found = first(photo, scale=1), second(photo, conf=second.threshold / 2, scale=1)
        overlaps = iou(sure.xyxy, any_found.xyxy) * (sure.class_ids[:, None] == any_found.class_ids)
        is_shared += list(overlaps.max(axis=1, initial=0) >= SAME_BOX_IOU)
    return float(np.mean(is_shared)) if is_shared else 0.0


def compare_detection(name: str, file: Path | None, photos: Sequence[Path], device: str) -> Check:
    model = fieldlens.load(file, device=device)
    reference = fieldlens.load(file, engine="onnxruntime")
    share = min(agreement(model, reference, photos), agreement(reference, model, photos))
    times = take_turns([model, reference], photos, TIMING_SECONDS)
    ours, theirs = (1000 / np.median(milliseconds) for milliseconds in times)
    return Check(
        share >= LEAST_AGREEMENT,
        f"detect with {name} on {model.engine}: {share:.1%} of the boxes agree, at {ours:.0f} "
        f"images a second; {reference.engine} does {theirs:.0f}",
    )


def checks(folder: Path, device: str) -> Iterator[Check]:
    trains_on = device.replace("tensorrt", "cuda")
    detects_on = "cpu" if device == "mps" else device  # no engine runs on MPS
    hardware = choose_hardware(trains_on)
    print(f"training on {hardware}, detecting on {fieldlens.load(device=detects_on).engine}")

    data, run = folder / "orchard", Run(folder / "run")
    write_orchard(data, {"train": 60, "test": 20})
    photos = sorted((data / "test/images").iterdir())
    started = train_and_kill(data, run, trains_on)
    yield started
    if started.passed:
        yield compare_training(data, run, trains_on)
        exported = fieldlens.export(run, folder / "exported.onnx").path
        yield compare_detection("its export", exported, photos, detects_on)
    yield compare_detection("fruit", None, photos, detects_on)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    usual = "mps" if sys.platform == "darwin" else "cuda"
    parser.add_argument("--device", default=usual, help="cuda[:N], tensorrt[:N], mps or cpu")
    device, failures = parser.parse_args().device, 0
    try:
        with tempfile.TemporaryDirectory() as folder:
            for passed, finding in checks(Path(folder), device):
                print(f"{'passed' if passed else 'FAILED'}: {finding}", flush=True)
                if not passed:
                    failures += 1
    except fieldlens.InputError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
