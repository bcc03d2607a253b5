"""Label Studio's JSON and JSON-MIN: a list of tasks, with shapes in percent of the image."""

from collections import Counter, defaultdict
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from fieldlens.datasets.formats.documents import reading
from fieldlens.datasets.formats.labels import (
    Entry,
    Index,
    LabelBuilder,
    Point,
    around_ellipse,
    number,
    rotated,
)

_BOXLESS = {"rle": "brush", "imageDataURL": "bitmask", "vertices": "vector", "sequence": "video"}
_GEOMETRY = "x", "y", "width", "height", "rotation", "radiusX", "radiusY", "points", *_BOXLESS


def is_label_studio(content: Any) -> bool:
    first = content[0] if isinstance(content, list) and content else None
    return isinstance(first, dict) and bool(
        {"annotation_id", "annotator"} & first.keys()
        or ("data" in first and {"annotations", "completions"} & first.keys())
    )


def read_index(tasks: Any, path: Path) -> Index:
    entries = {}
    for count, task in enumerate(tasks, 1):
        with reading(path, f"task {count}"):
            image, builder = _image_of(task), _full(task) if "data" in task else _minimal(task)
            if builder and image in entries:  # JSON-MIN repeats a task for each annotator
                builder.doubts.append(("several annotations", "in several rows"))
            labels = (builder or LabelBuilder()).build(path, "label-studio", is_pending=not builder)
            entries[image] = Entry(image, labels)
    return Index(list(entries.values()))


def _image_of(task: dict[str, Any]) -> str:
    data = task.get("data", task)
    texts = (value for value in data.values() if isinstance(value, str) and "/" in value)
    address = str(data.get("image") or next(texts, ""))
    # Local storage names its file in the query, and a cloud's query is a signature.
    name = unquote(address.partition("?d=")[2] or address.partition("?")[0])
    upload = str(task.get("file_upload") or "")
    if not (name or upload):
        raise ValueError("names no image")
    return name if "." in name.rpartition("/")[2] else upload or name


def _full(task: dict[str, Any]) -> LabelBuilder | None:
    annotations = task.get("annotations") or task.get("completions") or ()
    done = [annotation for annotation in annotations if not annotation.get("was_cancelled")]
    if not done:
        return None
    chosen = max(done, key=lambda a: (bool(a.get("ground_truth")), str(a.get("updated_at"))))
    # A shape and its label may be two results with one id.
    regions: defaultdict[object, dict[str, Any]] = defaultdict(dict)
    for count, result in enumerate(chosen["result"]):
        regions[result.get("id") or count] |= result | result.get("value", {})
    builder = _builder(list(regions.values()))
    if len(done) > 1 and not chosen.get("ground_truth"):
        builder.doubts.append(("several annotations", f"{len(done)} of them"))
    return builder


def _minimal(task: dict[str, Any]) -> LabelBuilder | None:
    # With no ids, a region is known by its shape, which it repeats under each control tag.
    regions: defaultdict[tuple[str, int], dict[str, Any]] = defaultdict(dict)
    for results in (value for value in task.values() if isinstance(value, list)):
        seen: Counter[str] = Counter()
        for result in (result for result in results if isinstance(result, dict)):
            shape = repr([result.get(key) for key in _GEOMETRY])
            seen[shape] += 1
            regions[shape, seen[shape]] |= result
    return _builder(list(regions.values())) if regions or task.get("annotation_id") else None


def _builder(regions: list[dict[str, Any]]) -> LabelBuilder:
    builder = LabelBuilder()
    shapes = [region for region in regions if region.keys() & {"x", "points", *_BOXLESS}]
    if len({(shape.get("to_name"), shape.get("item_index") or 0) for shape in shapes}) > 1:
        raise ValueError("has shapes on several images; export a task for each image")
    for region in shapes:
        if boxless := region.keys() & _BOXLESS:
            builder.skip(_BOXLESS[min(boxless)])
            continue
        builder.size = number(region["original_width"]), number(region["original_height"])
        if outline := _outline(region, builder.size[0] / 100, builder.size[1] / 100):
            builder.add(_class_of(region), outline)
        elif region.get("parentID"):
            builder.skip("keypoint")
        else:
            x, y = number(region["x"]) / 100, number(region["y"]) / 100
            builder.add_point(_class_of(region), (x * builder.size[0], y * builder.size[1]))
    return builder


def _class_of(region: dict[str, Any]) -> object:
    names = [name for key in region if key.endswith("labels") for name in region[key]]
    names += region.get("choices", [])
    names += [branch[-1] for branch in region.get("taxonomy", [])]
    return names[0] if names else "object"


def _outline(region: dict[str, Any], x_scale: float, y_scale: float) -> list[Point]:
    """`x_scale` and `y_scale` are the pixels in one percent."""
    if "points" in region:
        return [(number(x) * x_scale, number(y) * y_scale) for x, y in region["points"]]
    if not {"height", "radiusX"} & region.keys():
        return []
    x, y = number(region["x"]) * x_scale, number(region["y"]) * y_scale
    degrees = number(region.get("rotation") or 0)
    if "radiusX" in region:
        radii = number(region["radiusX"]) * x_scale, number(region["radiusY"]) * y_scale
        return around_ellipse(x, y, *radii, degrees)
    # A side is negative where a handle was dragged past the opposite one.
    width, height = number(region["width"]) * x_scale, number(region["height"]) * y_scale
    corners = [(x + right, y + below) for right in (0, width) for below in (0, height)]
    return rotated(corners, degrees, (x, y))
