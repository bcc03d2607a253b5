"""How much crop would be sprayed: at the frame's edge, in real video, and by the wrong model."""

from collections import Counter
from pathlib import Path
from typing import Any

import cv2
import numpy as np

import fieldlens
from fieldlens.core.images import PhotoFile, encode_jpeg
from fieldlens.core.overlays import sheet
from fieldlens.footage import Video
from fieldlens.weed_maps.recognition import MAY_BE_CROP
from fieldlens.weed_maps.weed_map import WEED

STEPS = 1000
TRAINING = {
    "cauliflower": "cauliflower",
    "cabbage": "videos/cabbage-frames",
    "sesame": "sesame",
    "strawberry": "strawberry-uav",
    "pear": "pear",
}
FIELDS = {
    "cauliflower": "cauliflower/test/images",
    "cabbage": "videos/cabbage-frames",
    "sesame": "sesame/test/images",
    "strawberry": "strawberry-uav/test/images",
    "carrot": "carrot-weed/images",
}
SHARES_IN_VIEW = 0.15, 0.3, 0.5, 0.75


def trained(data: Path, work: Path, crop: str) -> Path:
    run = work / f"scout-{crop}-{STEPS}-steps"
    fieldlens.train(data / TRAINING[crop], run, steps=STEPS, resume=True)
    return run


def photos_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.suffix.lower() in (".jpg", ".png"))


def cut_plants(data: Path, work: Path) -> dict[str, float]:
    """The share of a cut plant that is marked as weed, alone and beside its mirror image."""
    mapper = fieldlens.WeedMapper(trained(data, work, "cauliflower"))
    pixels, sprayed = Counter(), Counter()
    for turns, path in enumerate(photos_in(data / FIELDS["cauliflower"])):
        mask = cv2.imread(str(path.parents[1] / f"crop-masks/{path.stem}.png"), 0) > 127
        image, mask = np.rot90(PhotoFile(path).pixels(), turns), np.rot90(mask, turns)
        first, *_, last = np.flatnonzero(mask.any(axis=0))
        for share in SHARES_IN_VIEW:
            end, start = round(first + share * (last - first)), max(0, first - 20)
            pair = np.hstack([image[:, start:][:, ::-1], image[:, start:end]])
            for name, view in (("alone", image[:, :end]), ("beside a whole plant", pair)):
                marked = mapper(np.ascontiguousarray(view)).mask[:, start - end :] == WEED
                pixels[name] += int(mask[:, start:end].sum())
                sprayed[name] += int(marked[mask[:, start:end]].sum())
    return {name: round(sprayed[name] / pixels[name], 4) for name in pixels}


def cabbage_video(data: Path, work: Path) -> dict[str, Any]:
    """The video has no masks, so `cabbage-targets.jpg` shows each target, to be judged by eye."""
    frames = [frame.image for frame in Video(data / "videos/cabbage-row.mp4")]
    maps = fieldlens.WeedMapper(trained(data, work, "cabbage")).video(frames)
    reasons, chips = Counter(), []
    for frame, found in zip(frames, maps, strict=True):
        reasons[str(found.unknown_reason)] += 1
        for x, y in found.targets.tolist():
            chip = cv2.getRectSubPix(frame, (80, 80), (x, y))
            chips.append(cv2.circle(chip, (40, 40), 7, (255, 0, 255)))
    (work / "cabbage-targets.jpg").write_bytes(encode_jpeg(sheet(chips, 20)))
    return {"frames": len(frames), "targets": len(chips), "frames_by_reason": reasons}


def other_crops(data: Path, work: Path) -> dict[str, Any]:
    """For each model and field, the photos in which it finds, recognises and sprays something."""
    fields = {name: photos_in(data / folder) for name, folder in FIELDS.items()}
    runs = {crop: trained(data, work, crop) for crop in TRAINING} | {"fruit": "fruit"}
    table: dict[str, Any] = {crop: {} for crop in runs}
    for crop, run in runs.items():
        for field, paths in fields.items():
            mapper = fieldlens.WeedMapper(run)
            maps = [mapper(path) for path in paths]
            table[crop][field] = {
                "photos": len(maps),
                "detected": sum(any(m.crops.scores >= mapper.predictor.threshold) for m in maps),
                "recognised": sum(m.unknown_reason in (None, MAY_BE_CROP) for m in maps),
                "sprayed": sum(len(m) > 0 for m in maps),
            }
    return table
