"""The wall time and peak memory of the commands that no other benchmark times."""

import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import opening
from contest import test_split

import fieldlens
from fieldlens.deployment.latency import take_turns
from fieldlens.zoo import MODELS

_FEW_STEPS = {"steps": 2, "batch": 2, "validations": 1, "backbone_weights": "random"}


def measure(small: Path, large: Path, run: Path, photos: list[Path]) -> dict[str, Any]:
    """`small` and `large` are data sets of the run's classes."""
    commands: dict[str, tuple[object, ...]] = {"models": ("models",)}
    for size, data in {"small": small, "large": large}.items():
        commands |= {
            f"convert {size}": ("convert", data, "--to=coco", "--out"),
            f"split {size}": ("split", data, "--out"),
            f"augment {size}": ("augment", data, "--out"),
            f"eval {size}": ("eval", data, "--model", run),
            f"detect {size}": ("detect", data, "--model", run, "--out"),
        }
    for size, photo in zip(("small", "large"), photos, strict=True):
        commands[f"explain {size}"] = "explain", photo, "--model", run, "--out"
    commands["export"] = "export", run, "--format=openvino", "--out"
    return {name: _timed(*command) for name, command in commands.items()}


def each_model(data: Path) -> dict[str, Any]:
    """A whole `train` of two steps, then a photo through it, with no boxes to suppress."""
    result, photo = {}, test_split(data).samples[0].path
    for name in MODELS:
        with tempfile.TemporaryDirectory() as folder:
            started = time.perf_counter()
            run = fieldlens.train(data, folder, model=name, settings=_FEW_STEPS)
            seconds, model = time.perf_counter() - started, fieldlens.load(run)
        model.info = replace(model.info, threshold=1.0, calibration=None)
        (ms,) = take_turns([model], [photo], seconds=0.3)
        result[name] = {"train_seconds": round(seconds, 1), "median_ms": np.median(ms).round(1)}
    return result


def _timed(*command: object) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        out = [Path(folder, "out")] * (command[-1] == "--out")
        seconds, megabytes, _ = opening.timed("-m", "fieldlens", *command, *out)
    return {"seconds": seconds, "peak_mb": megabytes}
