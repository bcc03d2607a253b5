"""COCO labels: one JSON file for all images, with `x y width height` in pixels."""

import json
from itertools import count
from pathlib import Path
from typing import Any

from fieldlens.datasets.dataset import Dataset
from fieldlens.datasets.formats.documents import MALFORMED, malformed, reading
from fieldlens.datasets.formats.marks import (
    Entry,
    Index,
    Marks,
    as_points,
    is_true,
    number,
    rectangle,
    turned_box,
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
        entries = {
            str(image["id"]): Entry(
                str(image["file_name"]),
                Marks((number(image.get("width") or 0), number(image.get("height") or 0))),
            )
            for image in content["images"]
        }
        if len(entries) < len(content["images"]) or len(names) < len(categories):
            raise ValueError("two images, or two categories, have the same id")
        annotations = list(content.get("annotations") or ())
    for place, annotation in enumerate(annotations, 1):
        try:
            image, category = str(annotation["image_id"]), str(annotation["category_id"])
            if image not in entries or category not in names:
                raise ValueError(f"image {image} or category {category} is not listed")
            marks = entries[image].marks
            assert marks
            attributes = annotation.get("attributes")  # CVAT's
            if isinstance(attributes, dict):
                degrees, difficult = attributes.get("rotation"), attributes.get("difficult")
            else:
                degrees = difficult = None
            marks.add(
                names[category],
                _outline(annotation, degrees),
                is_true(annotation.get("difficult") or annotation.get("ignore") or difficult),
                is_true(annotation.get("iscrowd")),
            )
        except MALFORMED as error:
            raise malformed(error, path, f"annotation {place}") from None
    # Roboflow lists the project itself as a category, the parent of the real ones.
    used = {str(annotation["category_id"]) for annotation in annotations}
    parents = {
        str(c.get("supercategory")) for c in categories if c.get("supercategory") != c["name"]
    }
    declared = [name for key, name in names.items() if key in used or str(name) not in parents]
    # An image list with no annotations at all is a test set whose labels are withheld.
    listed = [e if "annotations" in content else e._replace(marks=None) for e in entries.values()]
    return Index("coco", listed, [str(name) for name in declared if name is not None])


def _outline(annotation: dict[str, Any], degrees: object) -> list[Any]:
    if annotation.get("bbox") or not isinstance(annotation.get("segmentation"), list):
        if len(annotation["bbox"]) != 4:
            raise ValueError("bbox must be [x, y, width, height]")
        corners = rectangle(*map(number, annotation["bbox"]))
        # The box of a polygon or a mask is already the upright one around it.
        if degrees and not annotation.get("segmentation"):
            return turned_box([*corners[0], *corners[2]], number(degrees))
        return corners
    values = [value for polygon in annotation["segmentation"] for value in polygon]
    return as_points(zip(values[::2], values[1::2], strict=True))


def format_dataset(dataset: Dataset) -> str:
    """Ids start at 1, since evaluators take an annotation id of 0 for "unmatched"."""
    images, annotations, ids = [], [], count(1)
    for image_id, sample in enumerate(dataset.samples, 1):
        width, height = sample.size
        images.append({"id": image_id, "file_name": sample.name, "width": width, "height": height})
        annotations += [
            {
                "id": next(ids),
                "image_id": image_id,
                "category_id": class_id + 1,
                "bbox": [round(value, 2) for value in (x1, y1, x2 - x1, y2 - y1)],
                "area": round((x2 - x1) * (y2 - y1), 2),
                "iscrowd": int(sample.objects.is_crowd[index]),
                "segmentation": [],
            }
            | ({"difficult": 1} if sample.objects.is_difficult[index] else {})
            for index, ((x1, y1, x2, y2), class_id) in enumerate(
                zip(sample.objects.xyxy.tolist(), sample.objects.class_ids.tolist(), strict=True)
            )
        ]
    categories = [{"id": key, "name": name} for key, name in enumerate(dataset.names, 1)]
    return json.dumps(
        {"info": {}, "images": images, "annotations": annotations, "categories": categories}
    )
