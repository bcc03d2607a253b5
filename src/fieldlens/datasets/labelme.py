"""LabelMe labels: a JSON file an image, which points at that image."""

import json
import os
from collections.abc import Sequence
from pathlib import Path

from fieldlens.datasets.dataset import Sample


def format_labels(sample: Sample, names: Sequence[str], folder: Path) -> str:
    """The text of a label file that is to lie in `folder`."""
    image, folder = sample.path.resolve(), folder.resolve()
    shapes = [
        {
            "label": names[class_id],
            "points": box.astype(float).round(2).reshape(2, 2).tolist(),
            "group_id": None,
            "shape_type": "rectangle",
            "flags": {},
        }
        for box, class_id in zip(sample.boxes, sample.class_ids, strict=True)
    ]
    content: dict[str, object] = {
        "version": "5.0.1",
        "flags": {},
        "shapes": shapes,
        "imagePath": os.path.relpath(image, folder) if image.drive == folder.drive else str(image),
        "imageData": None,
        "imageHeight": sample.size[1],
        "imageWidth": sample.size[0],
    }
    return json.dumps(content, indent=2)
