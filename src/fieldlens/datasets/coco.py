"""COCO labels: one JSON file for all images, with `x y width height` in pixels."""

import json
from itertools import count

from fieldlens.datasets.dataset import Dataset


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
                "iscrowd": 0,
                "segmentation": [],
            }
            for (x1, y1, x2, y2), class_id in zip(
                sample.boxes.tolist(), sample.class_ids.tolist(), strict=True
            )
        ]
    categories = [{"id": number, "name": name} for number, name in enumerate(dataset.names, 1)]
    return json.dumps(
        {"info": {}, "images": images, "annotations": annotations, "categories": categories}
    )
