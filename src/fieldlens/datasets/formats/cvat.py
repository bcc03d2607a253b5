"""CVAT's XML, for images or for video: one file for all."""

from collections import defaultdict
from pathlib import Path
from xml.etree.ElementTree import Element

from fieldlens.core.files import read_text
from fieldlens.datasets.formats.marks import (
    Entry,
    Index,
    Marks,
    Point,
    around_ellipse,
    as_points,
    is_true,
    number,
    rectangle,
    turned,
)
from fieldlens.datasets.formats.parsing import MAX_INDEX_BYTES, parse_xml, reading

_BOXLESS_TYPES = "points", "polyline", "skeleton", "tag"


def read_index(path: Path) -> Index:
    root, entries = parse_xml(read_text(path, MAX_INDEX_BYTES), path), []
    for image in root.findall("image"):
        with reading(path, f"image {image.get('name')}"):
            marks = Marks((number(image.get("width", 0)), number(image.get("height", 0))))
            for shape in image:
                _add(marks, shape.get("label"), shape)
            entries.append(Entry(image.attrib["name"], marks, image.get("subset", "")))

    frames: defaultdict[int, Marks] = defaultdict(Marks)
    for track in root.findall("track"):
        with reading(path, f"track {track.get('id')}"):
            for shape in track:
                marks = frames[int(shape.attrib["frame"])]
                if not is_true(shape.get("outside")):
                    _add(marks, track.get("label"), shape)
    entries += [Entry(f"frame_{frame:06}", marks) for frame, marks in frames.items()]

    labels = root.findall("meta/*/labels/label")
    names = [x.findtext("name", "") for x in labels if x.findtext("type") not in _BOXLESS_TYPES]
    return Index("cvat", entries, [name for name in names if name.strip()])


def _add(marks: Marks, label: str | None, shape: Element) -> None:
    if label and (outline := _outline(shape)):
        flags = {attribute.get("name"): is_true(attribute.text) for attribute in shape}
        marks.add(label, outline, flags.get("difficult", False), flags.get("is_crowd", False))
    elif shape.tag != "tag":  # which describes the whole image
        marks.pass_over(shape.tag if label else f"{shape.tag}, with no label")


def _outline(shape: Element) -> list[Point]:
    def numbers(*keys: str) -> list[float]:
        return [number(shape.attrib[key]) for key in keys]

    degrees = number(shape.get("rotation", 0))
    match shape.tag:
        case "box":
            x1, y1, x2, y2 = numbers("xtl", "ytl", "xbr", "ybr")
            corners = [(x, y) for x in (x1, x2) for y in (y1, y2)]
            return turned(corners, degrees, ((x1 + x2) / 2, (y1 + y2) / 2))
        case "polygon":
            return as_points(pair.split(",") for pair in shape.attrib["points"].split(";"))
        case "ellipse":
            x, y, across, down = numbers("cx", "cy", "rx", "ry")
            return around_ellipse(x, y, across, down, degrees)
        case "mask":
            return rectangle(*numbers("left", "top", "width", "height"))
    return []
