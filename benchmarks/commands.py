"""The wall time and peak memory of the commands that no other benchmark times."""

import tempfile
from pathlib import Path
from typing import Any

import opening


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
    commands["export"] = "export", run, "--format=openvino", "--int8", "--out"
    return {name: _timed(*command) for name, command in commands.items()}


def _timed(*command: object) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        out = [Path(folder, "out")] * (command[-1] == "--out")
        seconds, megabytes, _ = opening.timed("-m", "fieldlens", *command, *out)
    return {"seconds": seconds, "peak_mb": megabytes}
