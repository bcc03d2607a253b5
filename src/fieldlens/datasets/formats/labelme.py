"""LabelMe labels: a JSON file an image, which points at that image."""

import base64
import json
import math
import os
from collections.abc import Sequence, Set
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

_POINTS, _LINES = ("point", "points"), ("line", "linestrip")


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
        outlines = (s for s in shapes if isinstance(s, dict) and _kind(s) not in _POINTS + _LINES)
        outlined_groups = {_group(shape) for shape in outlines} - {None}
    for count, shape in enumerate(shapes, 1):
        try:
            _add(builder, shape, outlined_groups)
        except MALFORMED as error:
            raise malformed(error, path, f"shape {count}") from None
    return builder.build(path, "labelme")


def _kind(shape: dict[str, Any]) -> str:
    return str(shape.get("shape_type")).strip().lower()


def _group(shape: dict[str, Any]) -> str | None:
    group = shape.get("group_id")  # ids start at 0, and some tools write an empty text for none
    return None if group in (None, "") else str(group)


def _add(builder: LabelBuilder, shape: dict[str, Any], outlined_groups: Set[str | None]) -> None:
    kind, points = _kind(shape), as_points(shape["points"])
    flags = shape | (shape.get("flags") or {})
    difficult, crowd = is_true(flags.get("difficult")), is_true(flags.get("iscrowd"))
    if kind in _LINES:
        builder.skip(kind)
    elif kind in _POINTS and _group(shape) in outlined_groups:
        builder.skip("keypoint")
    elif kind in _POINTS:
        for point in points:
            builder.add_point(shape["label"], point, difficult)
    else:
        if kind == "circle":
            centre, rim = points
            radius = math.dist(centre, rim)
            points = around_ellipse(centre[0], centre[1], radius, radius)
        builder.add(shape["label"], points, difficult, crowd, _group(shape))


def _corners_or_centre(box: Sequence[float], is_point: bool) -> list[list[float]]:
    corners = np.reshape(box, (2, 2))
    return (corners.mean(axis=0, keepdims=True) if is_point else corners).round(2).tolist()


def format_labels(sample: Sample, names: Sequence[str], folder: Path) -> str:
    """The text of a label file that is to lie in `folder`."""
    image, folder = sample.path.resolve(), folder.resolve()
    shapes = [
        {
            "label": names[class_id],
            "points": _corners_or_centre(box, is_point),
            "group_id": None,
            "shape_type": "point" if is_point else "rectangle",
            "flags": {"iscrowd" if is_crowd else "difficult": True} if is_difficult else {},
        }
        for (box, class_id, is_difficult, is_crowd), is_point in zip(
            sample.rows(), sample.objects.is_point.tolist(), strict=True
        )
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
