"""CVAT's XML, for images or for video: one file for all."""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element

from fieldlens.datasets.formats.documents import MAX_INDEX_BYTES, read_xml, reading
from fieldlens.datasets.formats.labels import (
    Entry,
    Index,
    LabelBuilder,
    Labels,
    Point,
    around_ellipse,
    as_points,
    is_true,
    number,
    rectangle,
    rotated_box,
)

_BOXLESS_TYPES = "points", "polyline", "skeleton", "tag"
_MAX_FRAMES = 2_000_000


class _Video(NamedTuple):
    """A task, whose frames are numbered within its subset of a project."""

    subset: str
    frames: range
    size: tuple[float, float]


def read_index(path: Path) -> Index:
    root, entries = read_xml(path, MAX_INDEX_BYTES), []
    for image in root.findall("image"):
        with reading(path, f"image {image.get('name')}"):
            builder = LabelBuilder(number(image.get("width", 0)), number(image.get("height", 0)))
            outlined = {s.get("group_id", "0") for s in image if s.tag != "points"} - {"0"}
            for shape in image:
                if shape.tag == "points" and shape.get("group_id") in outlined:
                    builder.skip("keypoint")
                else:
                    _add(builder, shape, shape)
            labels = builder.build(path, "cvat")
            entries.append(Entry(image.attrib["name"], labels, image.get("subset", "")))

    with reading(path, "meta"):
        videos = {} if entries else dict(_videos(root))
    tracked, empty = _frames(root, videos, path)

    classes = root.findall("meta/*/labels/label")
    names = [x.findtext("name", "") for x in classes if x.findtext("type") not in _BOXLESS_TYPES]
    return Index(entries + tracked, [name for name in names if name.strip()], empty)


def _videos(root: Element) -> Iterator[tuple[str | None, _Video]]:
    """By the id that a project's tracks give; a lone task or job has None."""
    of_project = root.findall("meta/project/tasks/task")
    offsets: Counter[str] = Counter()
    for task in of_project or root.findall("meta/task") or root.findall("meta/job"):
        subset = (task.findtext("subset") or "default").strip() if of_project else ""
        count, start = (int(number(task.findtext(tag) or 0)) for tag in ("size", "start_frame"))
        step = int(task.findtext("frame_filter", "").partition("step=")[2] or 1)
        if count > _MAX_FRAMES:
            raise ValueError(f"has over {_MAX_FRAMES:,} frames")
        frames = range(offsets[subset] + start, offsets[subset] + start + count * step, step)
        offsets[subset] = frames.stop
        recorded = task.find("original_size")
        if recorded is None:
            recorded = root.find("meta/original_size")  # where a job has it
        size = 0.0, 0.0
        if recorded is not None:
            size = number(recorded.findtext("width")), number(recorded.findtext("height"))
        yield task.findtext("id") if of_project else None, _Video(subset, frames, size)


def _frames(
    root: Element, videos: dict[str | None, _Video], path: Path
) -> tuple[list[Entry], list[Entry]]:
    """The frames that tracks reach, and the rest of the videos, which are empty."""
    tracked: dict[tuple[str, int], LabelBuilder] = {}
    unlabelled: set[tuple[str, int]] = set()
    for track in root.findall("track"):
        unknown = _Video(track.get("subset", ""), range(0), (0, 0))
        subset, frames, size = videos.get(track.get("task_id")) or videos.get(None, unknown)
        with reading(path, f"track {track.get('id')}"):
            shapes = [(int(s.attrib["frame"]), s) for s in track if s.tag != "attribute"]
            for frame, shape in shapes:
                if (subset, frame) not in tracked:
                    tracked[subset, frame] = LabelBuilder(*size)
                if not is_true(shape.get("outside")):
                    _add(tracked[subset, frame], track, shape)
            # CVAT writes a shape for every frame. Between bare key frames, none is empty.
            for (first, shape), (last, _) in pairwise(shapes):
                if not is_true(shape.get("outside")):
                    between = range(max(first + 1, frames.start), min(last, frames.stop))
                    unlabelled.update((subset, frame) for frame in between)

    def entry(subset: str, frame: int, labels: Labels) -> Entry:
        return Entry(f"{subset}/frame_{frame:06}".lstrip("/"), labels, subset)

    empty, listed = [], tracked.keys() | unlabelled
    for subset, frames, size in videos.values():
        nothing = LabelBuilder(*size).build(path, "cvat")
        empty += [entry(subset, n, nothing) for n in frames if (subset, n) not in listed]
    return [entry(*key, builder.build(path, "cvat")) for key, builder in tracked.items()], empty


def _add(builder: LabelBuilder, owner: Element, shape: Element) -> None:
    """The `owner` has the label: the shape itself, or its track."""
    label, group = owner.get("label"), owner.get("group_id", "0")
    flags = {attribute.get("name"): is_true(attribute.text) for attribute in shape}
    difficult, crowd = flags.get("difficult", False), flags.get("is_crowd", False)
    if label and shape.tag == "points":  # one shape may hold all the clicks on an image
        for point in _points(shape):
            builder.add_point(label, point, difficult)
    elif label and (outline := _outline(shape)):
        # Grouped outlines are the parts of one object, where grouped boxes are whole objects.
        is_part = group != "0" and shape.tag in ("polygon", "mask")
        builder.add(label, outline, difficult, crowd, group if is_part else None)
    elif shape.tag != "tag":  # which describes the whole image
        builder.skip(shape.tag if label else f"{shape.tag}, with no label")


def _points(shape: Element) -> list[Point]:
    return as_points(pair.split(",") for pair in shape.attrib["points"].split(";"))


def _outline(shape: Element) -> list[Point]:
    def numbers(*keys: str) -> list[float]:
        return [number(shape.attrib[key]) for key in keys]

    degrees = number(shape.get("rotation", 0))
    match shape.tag:
        case "box":
            return rotated_box(numbers("xtl", "ytl", "xbr", "ybr"), degrees)
        case "polygon":
            return _points(shape)
        case "ellipse":
            x, y, x_radius, y_radius = numbers("cx", "cy", "rx", "ry")
            return around_ellipse(x, y, x_radius, y_radius, degrees)
        case "mask":
            return rectangle(*numbers("left", "top", "width", "height"))
    return []
