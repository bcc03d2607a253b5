"""COCO labels: one JSON file for all images, with `x y width height` in pixels."""

import json
from itertools import count
from pathlib import Path
from typing import Any

from fieldlens.datasets.dataset import Dataset
from fieldlens.datasets.formats.documents import MALFORMED, malformed, reading
from fieldlens.datasets.formats.labels import (
    Entry,
    Index,
    LabelBuilder,
    as_points,
    is_true,
    number,
    rectangle,
    rotated_box,
)


def is_coco(content: Any) -> bool:
    return (
        isinstance(content, dict)
        and isinstance(content.get("images"), list)
        and "categories" in content
    )


def read_index(content: Any, path: Path) -> Index:
    with reading(path):
        categories = sorted(content["categories"], key=lambda category: number(category["id"]))
        names = {str(category["id"]): category["name"] for category in categories}
        images = {
            str(image["id"]): (
                str(image["file_name"]),
                LabelBuilder(image.get("width"), image.get("height")),
            )
            for image in content["images"]
        }
        if len(images) < len(content["images"]) or len(names) < len(categories):
            raise ValueError("two images, or two categories, have the same id")
        annotations = list(content.get("annotations") or ())
    for place, annotation in enumerate(annotations, 1):
        try:
            image, category = str(annotation["image_id"]), str(annotation["category_id"])
            if image not in images or category not in names:
                raise ValueError(f"image {image} or category {category} is not listed")
            _add(images[image][1], names[category], annotation)
        except MALFORMED as error:
            raise malformed(error, path, f"annotation {place}") from None
    # Roboflow lists the project itself as a category, the parent of the real ones.
    used = {str(annotation["category_id"]) for annotation in annotations}
    parents = {
        str(c.get("supercategory")) for c in categories if c.get("supercategory") != c["name"]
    }
    declared = [name for key, name in names.items() if key in used or str(name) not in parents]
    # An image list with no annotations at all is a test set whose labels are withheld.
    is_pending = "annotations" not in content
    entries = [
        Entry(name, builder.build(path, "coco", is_pending=is_pending))
        for name, builder in images.values()
    ]
    return Index(entries, [str(name) for name in declared if name is not None])


def _add(builder: LabelBuilder, name: object, annotation: dict[str, Any]) -> None:
    attributes = annotation.get("attributes")  # CVAT's
    if not isinstance(attributes, dict):
        attributes = {}
    difficult = (
        annotation.get("difficult") or annotation.get("ignore") or attributes.get("difficult")
    )
    outline = _outline(annotation, attributes.get("rotation"))
    builder.add(name, outline, is_true(difficult), is_true(annotation.get("iscrowd")))


def _outline(annotation: dict[str, Any], degrees: object) -> list[Any]:
    if annotation.get("bbox") or not isinstance(annotation.get("segmentation"), list):
        if len(annotation["bbox"]) != 4:
            raise ValueError("bbox must be [x, y, width, height]")
        corners = rectangle(*map(number, annotation["bbox"]))
        # The box of a polygon or a mask is already the upright one around it.
        if degrees and not annotation.get("segmentation"):
            return rotated_box([*corners[0], *corners[2]], number(degrees))
        return corners
    values = [value for polygon in annotation["segmentation"] for value in polygon]
    return as_points(zip(values[::2], values[1::2], strict=True))


def format_dataset(dataset: Dataset) -> str:
    """Ids start at 1, since evaluators take an annotation id of 0 for "unmatched"."""
    images, annotations, ids = [], [], count(1)
    for image_id, sample in enumerate(dataset.samples, 1):
        width, height = sample.size
        images.append({"id": image_id, "file_name": sample.name, "width": width, "height": height})
        for (x1, y1, x2, y2), class_id, is_difficult, is_crowd in sample.rows():
            annotation = {
                "id": next(ids),
                "image_id": image_id,
                "category_id": class_id + 1,
                "bbox": [round(value, 2) for value in (x1, y1, x2 - x1, y2 - y1)],
                "area": round((x2 - x1) * (y2 - y1), 2),
                "iscrowd": int(is_crowd),
                "segmentation": [],
            }
            if is_difficult:
                annotation["difficult"] = 1
            annotations.append(annotation)
    categories = [{"id": key, "name": name} for key, name in enumerate(dataset.names, 1)]
    return json.dumps(
        {"info": {}, "images": images, "annotations": annotations, "categories": categories}
    )
