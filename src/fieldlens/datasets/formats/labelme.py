"""LabelMe labels: a JSON file an image, which points at that image."""

import base64
import json
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fieldlens.datasets.dataset import Sample
from fieldlens.datasets.formats.documents import MALFORMED, head_of, malformed, read_json, reading
from fieldlens.datasets.formats.labels import (
    LabelBuilder,
    Labels,
    around_ellipse,
    as_points,
    is_true,
)

_OPEN_SHAPES = "point", "points", "line", "linestrip"


def read_labels(path: Path) -> Labels:
    return labels_in(read_json(path), path)


def embedded_image(path: Path) -> bytes | None:
    """The image file that a LabelMe file holds; None if it holds none, or is some other JSON."""
    return image_in(read_json(path), path) if has_labelme_keys(head_of(path)) else None


def image_named(path: Path) -> str:
    content = read_json(path)
    return str(content.get("imagePath")) if is_labelme(content) else ""


def has_labelme_keys(head: bytes) -> bool:
    """Old versions write the image before the shapes."""
    return b'"shapes"' in head or b'"imageData"' in head


def is_labelme(content: Any) -> bool:
    return isinstance(content, dict) and "shapes" in content


def image_in(content: Any, path: Path) -> bytes | None:
    if not is_labelme(content) or not content.get("imageData"):
        return None
    with reading(path, "imageData"):
        return base64.b64decode(content["imageData"])


def labels_in(content: Any, path: Path) -> Labels:
    with reading(path):
        if not is_labelme(content):
            raise ValueError("not LabelMe, which has a list of 'shapes'")
        builder = LabelBuilder(content.get("imageWidth"), content.get("imageHeight"))
        shapes = list(content["shapes"])
    for count, shape in enumerate(shapes, 1):
        try:
            _add(builder, shape)
        except MALFORMED as error:
            raise malformed(error, path, f"shape {count}") from None
    return builder.build(path, "labelme")


def _add(builder: LabelBuilder, shape: dict[str, Any]) -> None:
    kind, points = str(shape.get("shape_type")).strip().lower(), as_points(shape["points"])
    if kind in _OPEN_SHAPES:
        builder.skip(kind)
        return
    if kind == "circle":
        centre, rim = points
        radius = math.dist(centre, rim)
        points = around_ellipse(centre[0], centre[1], radius, radius)
    flags = shape | (shape.get("flags") or {})
    difficult, crowd = is_true(flags.get("difficult")), is_true(flags.get("iscrowd"))
    group = shape.get("group_id")  # ids start at 0, and some tools write an empty text for none
    builder.add(shape["label"], points, difficult, crowd, None if group == "" else group)


def format_labels(sample: Sample, names: Sequence[str], folder: Path) -> str:
    """The text of a label file that is to lie in `folder`."""
    image, folder = sample.path.resolve(), folder.resolve()
    shapes = [
        {
            "label": names[class_id],
            "points": np.reshape(box, (2, 2)).round(2).tolist(),
            "group_id": None,
            "shape_type": "rectangle",
            "flags": {"iscrowd" if is_crowd else "difficult": True} if is_difficult else {},
        }
        for box, class_id, is_difficult, is_crowd in sample.rows()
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
