"""The shipped model on kinds that it learnt, and its recipe on a kind that was left out."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import fieldlens
from fieldlens.datasets import read_dataset
from fieldlens.datasets.conversion import write_dataset

sys.path.append(str(Path(__file__).parents[1] / "scripts"))
from build_fruit import KINDS, build

LEFT_OUT, FEW_IMAGES, SEEDS = "tomato", 20, 3


def on_test_split(model: Path | str, data: Path) -> dict[str, float]:
    scores = fieldlens.evaluate(data, model, split="test").as_json()
    keys = "ap50", "ap50_95", "precision", "recall", "count_mae", "count_bias"
    return {key: round(scores[key], 4) for key in keys}


def on_learnt_kinds(data: Path) -> dict[str, Any]:
    return {kind: on_test_split("fruit", data / kind) for kind in KINDS}


def on_the_left_out_kind(data: Path, work: Path) -> dict[str, float]:
    build(data, work, work / "model", [kind for kind in KINDS if kind != LEFT_OUT])
    return on_test_split(work / "model", data / LEFT_OUT)


def gain_on_few_images(data: Path, work: Path) -> dict[str, Any]:
    """A minute on each of three draws of images, from ImageNet and from the model without them."""
    whole, scores = read_dataset(data / LEFT_OUT, ["train"]), {"imagenet": [], "fruit": []}
    for seed in range(SEEDS):
        drawn = np.random.default_rng(seed).permutation(whole.samples)[:FEW_IMAGES]
        write_dataset(replace(whole, samples=tuple(drawn)), "yolo", few := work / f"few{seed}")
        for name, start in (("imagenet", None), ("fruit", work / "model")):
            options = {"minutes": 1, "seed": seed, "start_from": start, "overwrite": True}
            run = fieldlens.train(few, work / "tuned", **options)
            overall = fieldlens.evaluate(data / LEFT_OUT, run, split="test").scores.overall
            scores[name].append([round(overall.ap50, 4), round(overall.ap50_95, 4)])
    return {"ap50_and_ap50_95": scores}
