"""Score weed maps against pixel masks."""

import logging
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from fieldlens.core.arrays import Pixels
from fieldlens.core.detections import Detections
from fieldlens.core.errors import InputError
from fieldlens.core.files import PathLike, fingerprint
from fieldlens.core.images import PhotoFile
from fieldlens.core.progress import progress_bar
from fieldlens.datasets.duplicates import count_leaking
from fieldlens.datasets.layout import Layout, find_layout
from fieldlens.datasets.masks import MaskFile, find_masks
from fieldlens.datasets.reader import read_what_can_be
from fieldlens.evaluation.evaluator import choose_split
from fieldlens.runtime import Model
from fieldlens.runtime.model import load_for
from fieldlens.runtime.predictor import DetectorLike
from fieldlens.weed_maps import WeedMap, WeedMapper
from fieldlens.weed_maps.components import Components
from fieldlens.weed_maps.mapper import SPECK_SHARE
from fieldlens.weed_maps.unknown import is_at_edge
from fieldlens.weed_maps.vegetation import DEFAULT_METHOD, METHODS
from fieldlens.weed_maps.weed_map import CROP, SOIL, UNKNOWN, WEED

log = logging.getLogger(__name__)

WEED_COLUMNS = {
    "mean_pixel_accuracy": "mean pixel accuracy",
    "pixel_accuracy": "pixel accuracy",
    "vegetation_iou": "vegetation IoU",
    "weed_iou": "weed IoU",
    "weeds_hit": "weeds hit",
    "inner_weeds_hit": "of those not at the edge",
    "crop_as_weed": "crop as weed",
    "targets_on_crop": "targets on crop",
    "crop_cover_ratio": "crop cover, to the true",
    "unknown": "unknown",
    "milliseconds": "ms",
}
_JOINING_SHARE = 0.01
"""Of the image's side: leaves this close in a mask are one plant."""


@dataclass(frozen=True)
class WeedEvaluation:
    split: str
    images: int
    crops_from: str
    """Either "model" or "masks"."""
    methods: dict[str, dict[str, float | None]]
    """The figures of `WEED_COLUMNS`. None where the masks cannot tell."""
    leaking: int = 0

    def as_json(self) -> dict[str, Any]:
        about = {"split": self.split, "images": self.images, "crops_from": self.crops_from}
        first = next(iter(self.methods.values()))
        return about | {"leaking_images": self.leaking} | first | {"methods": self.methods}


def has_only_masks(data: PathLike) -> bool:
    folders = (folder for depth in ("", "*/") for folder in Path(data).glob(f"{depth}*masks"))
    return any(folders) and not read_what_can_be(find_layout(data)).samples


def evaluate_weeds(
    data: PathLike,
    model: DetectorLike = None,
    *,
    methods: Sequence[str] = (DEFAULT_METHOD,),
    split: str | None = None,
    **mapping: Any,
) -> WeedEvaluation:
    """Score each of `methods`, or "all". With no `model`, crop boxes are drawn around the masks'.

    `mapping` has the options of `WeedMapper`. Images that the model was trained on are left out.
    """
    layout = find_layout(data)
    chosen = choose_split(layout, split)
    detector = None if model is None else load_for(model, is_many=False)
    names = METHODS if "all" in methods else methods
    if not detector:  # where the masks show no crop, there is none
        mapping = {"fallow": True} | mapping
    mappers = {name: WeedMapper(detector or _no_crops, method=name, **mapping) for name in names}
    masks, leaking = _masks_to_score(layout, chosen, detector)

    tallies: dict[str, Counter[str]] = {name: Counter() for name in mappers}
    seconds: dict[str, list[float]] = {name: [] for name in mappers}
    with progress_bar("scoring") as advance:
        for done, file in enumerate(masks, 1):
            photo = PhotoFile(file.image)
            image, truth = photo.pixels(), file.read(photo.size)
            for name, mapper in mappers.items():
                crops, scale = crop_boxes(truth), None
                if detector:
                    crops, scale = mapper.predictor.with_scale(image)
                started = time.perf_counter()
                found = mapper.around(image, crops, scale)
                seconds[name].append(time.perf_counter() - started)
                tallies[name].update(tally(found, truth, file.has_weeds))
            advance(done / len(masks), "")
    rows = {name: figures(counts) for name, counts in tallies.items()}
    for name, row in rows.items():
        row["milliseconds"] = 1000 * float(np.median(seconds[name]))
    crops_from = "model" if detector else "masks"
    return WeedEvaluation(chosen or "all", len(masks), crops_from, rows, leaking)


def crop_boxes(truth: Pixels) -> Detections:
    """What a perfect detector would find."""
    is_crop, side = (truth == CROP).view(np.uint8), int(_JOINING_SHARE * max(truth.shape)) | 1
    joined = cv2.morphologyEx(is_crop, cv2.MORPH_CLOSE, np.ones((side, side), np.uint8))
    boxes = Components(joined).boxes[1:]
    return Detections.labels(boxes, np.zeros(len(boxes)))


def tally(found: WeedMap, truth: Pixels, has_weeds: bool) -> dict[str, int]:
    """Counts that add up over images. A weed is hit when half of its pixels are marked."""
    table = np.bincount((4 * truth + found.mask).ravel(), minlength=12).reshape(3, 4)
    counts = {
        "crop": table[CROP].sum(),
        "crop as weed": table[CROP, WEED],
        "marked as crop": table[:, CROP].sum(),
        "marked as plant": table[:, WEED:].sum(),
        "marked as unknown": table[:, UNKNOWN].sum(),
        "targets": len(found),
        "targets on crop": (truth[found.targets[:, 1], found.targets[:, 0]] == CROP).sum(),
    }
    if has_weeds:
        components = Components((truth == WEED).view(np.uint8))
        areas = components.areas
        marked = np.bincount(components.labels[found.mask == WEED], minlength=components.count)
        is_weed = areas >= SPECK_SHARE * truth.size
        is_hit, is_inner = is_weed & (2 * marked >= areas), ~is_at_edge(components.boxes, truth)
        counts |= {
            "soil": table[SOIL].sum(),
            "soil right": table[SOIL, SOIL],
            "plant": table[WEED:].sum(),
            "plant right": table[WEED:, WEED:].sum(),
            "weed right": table[WEED, WEED],
            "weed either": table[WEED].sum() + table[:, WEED].sum() - table[WEED, WEED],
            "weeds": is_weed.sum(),
            "weeds hit": is_hit.sum(),
            "inner weeds": (is_weed & is_inner).sum(),
            "inner weeds hit": (is_hit & is_inner).sum(),
        }
    return {name: int(count) for name, count in counts.items()}


def figures(counts: Counter[str]) -> dict[str, float | None]:
    def share(part: int, whole: int) -> float | None:
        return part / whole if whole else None

    soil, plant = counts["soil"], counts["plant"]
    by_class = [counts[f"{k} right"] / counts[k] for k in ("soil", "plant") if counts[k]]
    return {
        "mean_pixel_accuracy": float(np.mean(by_class)) if by_class else None,
        "pixel_accuracy": share(counts["soil right"] + counts["plant right"], soil + plant),
        "vegetation_iou": share(counts["plant right"], plant + soil - counts["soil right"]),
        "weed_iou": share(counts["weed right"], counts["weed either"]),
        "weeds_hit": share(counts["weeds hit"], counts["weeds"]),
        "inner_weeds_hit": share(counts["inner weeds hit"], counts["inner weeds"]),
        "crop_as_weed": share(counts["crop as weed"], counts["crop"]),
        "targets_on_crop": share(counts["targets on crop"], counts["targets"]),
        "crop_cover_ratio": share(counts["marked as crop"], counts["crop"]),
        "unknown": share(counts["marked as unknown"], counts["marked as plant"]),
    }


def _no_crops(_: Pixels) -> Detections:
    return Detections.empty()


def _masks_to_score(layout: Layout, split: str | None, model: object) -> tuple[list[MaskFile], int]:
    """Also how many of them leak."""
    masks, bare = find_masks(layout, split or "train")
    if bare and masks:
        log.warning("left out %d images with no mask, such as %s", len(bare), bare[0])
    learnt = set(model.info.trained_on) if isinstance(model, Model) and split != "train" else set()
    unseen = [file for file in masks if not learnt or fingerprint(file.image) not in learnt]
    if len(unseen) < len(masks):
        log.warning("left out %d images that the model was trained on", len(masks) - len(unseen))
    if not unseen:
        raise InputError(
            f"{layout.root}: no image of {split or 'the folder'} that the model has not learnt has "
            f"a PNG of its name in masks/ or crop-masks/"
        )
    training = layout.splits.get("train", []) if model and split in ("val", "test") else []
    return unseen, count_leaking([file.image for file in unseen], training)
