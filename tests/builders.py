"""Small inputs that several test files need."""

import csv
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from fieldlens.core.boxes import as_boxes
from fieldlens.core.detections import Detections
from fieldlens.datasets import Sample, read_dataset
from fieldlens.training.batches import Targets
from fieldlens.training.hardware import Hardware
from fieldlens.zoo import look_up
from fieldlens.zoo.overrides import changed

CPU = Hardware(torch.device("cpu"), torch.float32)


def narrow(name, **changes):
    """A model at a width that is quick to test, from random weights."""
    spec = look_up(name)
    width = 16 if spec.architecture.neck.startswith(("five", "fpn", "ssd", "top")) else 8
    levels = spec.architecture.head_levels or "P3,P4"
    small = {"width": width, "head_levels": levels, "learning_rate": 1e-3}
    if spec.optimiser.kind is None:
        small["optimiser"] = "adamw"
    return changed(spec, **small | changes)


def targets(boxes, class_ids=None, image_ids=None, is_calm=False):
    boxes = torch.tensor(boxes, dtype=torch.float32).reshape(-1, 4)
    ids = (torch.tensor(some or [0] * len(boxes)).long() for some in (class_ids, image_ids))
    return Targets(boxes, *ids, is_calm)


def detections(boxes, scores=None, class_ids=None):
    boxes = as_boxes(boxes)
    return Detections(
        boxes,
        np.array([1] * len(boxes) if scores is None else scores, np.float32),
        np.array([0] * len(boxes) if class_ids is None else class_ids, np.int64),
    )


def sample(boxes, class_ids=None, flags=None, size=(640, 480), path="a.jpg"):
    found = detections(boxes, class_ids=class_ids)
    return Sample(
        Path(path), Path(path).name, size, Detections.labels(boxes, found.class_ids, flags)
    )


def write_image(path, size=(100, 50), **options):
    """Noise, which differs from file to file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(list(path.name.encode()))
    Image.fromarray(rng.integers(0, 255, (*size[::-1], 3), np.uint8)).save(path, **options)
    return path


def write(path, content, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode(encoding))
    return path


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def orientation(number):
    exif = Image.Exif()
    exif[274] = number
    return exif


LINE, BOX = "0 0.3 0.5 0.2 0.4\n", [20, 15, 40, 35]


def voc(name="pear", size=(100, 50), box=BOX, extra=""):
    tags = "xmin", "ymin", "xmax", "ymax"
    corners = "".join(f"<{tag}>{value}</{tag}>" for tag, value in zip(tags, box, strict=True))
    return (
        f"<annotation><size><width>{size[0]}</width><height>{size[1]}</height></size>"
        f"<object><name>{name}</name>{extra}<bndbox>{corners}</bndbox></object></annotation>"
    )


def lay_out(root, files):
    for name, content in files.items():
        write_image(root / name) if content is None else write(root / name, content)
    return root


def only_box(root):
    (one,) = read_dataset(root).samples
    return one.objects.xyxy[0].round(3).tolist()
