"""Train the shipped `fruit` model on the training splits of the pear, apple and tomato sets."""

import argparse
import shutil
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import onnx

import fieldlens
from fieldlens.datasets import Dataset, Sample
from fieldlens.datasets.conversion import write_dataset
from fieldlens.datasets.training_data import prepare_data
from fieldlens.deployment.formats import save_model
from fieldlens.training.run_folder import WEIGHTS

KINDS = "pear", "apple", "tomato"
STEPS = 12_000
THRESHOLD = 0.25
"""Validation would choose 0.11, for no better F1; a kind that is left out is then overcounted."""
SETTINGS = {
    "crop": 256,
    "head_levels": "P3,P4",
    "zoom": 0.6,
    "stretch": 0.3,
    "on_object": 0.7,
    "quarter_turns": True,
    "recolour": 0.3,
    "hue": 0.06,
    "saturation": 0.3,
    "brightness": 0.3,
    "contrast": 0.3,
    "patience": 1,
    "variety_at": 0,
    "backbone_rate": 1,
    "blur": 0,
    "calibrate": False,
    "int8": False,
}


def held_out(data: Path) -> list[Sample]:
    """A kind's training split, with a part of it marked for validation."""
    prepared = prepare_data(data, size=None)
    val = (replace(sample, split="val") for sample in prepared.val)
    return [*prepared.train, *val]


def build(data: Path, work: Path, out: Path, kinds: Iterable[str], steps: int = STEPS) -> None:
    if not (photos := work / "photos").exists():
        samples = (sample for kind in kinds for sample in held_out(data / kind))
        write_dataset(Dataset((), tuple(samples)).as_one_class("fruit"), "yolo", photos)
    run = fieldlens.train(photos, work / "run", steps=steps, settings=SETTINGS, resume=True)

    out.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(run.path / WEIGHTS, out / WEIGHTS)
    info = fieldlens.load(run).info
    sizes = replace(info.sizes, any_distance=True)
    info = replace(info, sizes=sizes, threshold=THRESHOLD, is_generic=True)
    save_model(onnx.load(run.model_file), info, out / run.model_file.name)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds pear, apple and tomato")
    parser.add_argument("--work", type=Path, default=Path("runs/fruit"))
    parser.add_argument("--out", type=Path, default=Path("src/fieldlens/shipped/fruit"))
    options = parser.parse_args()
    build(options.data, options.work, options.out, KINDS)
