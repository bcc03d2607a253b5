"""Pascal VOC labels: an XML file an image, with corners in pixels."""

import math
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from fieldlens.datasets.dataset import Sample
from fieldlens.datasets.formats.documents import read_xml, reading
from fieldlens.datasets.formats.labels import (
    LabelBuilder,
    Labels,
    Point,
    is_true,
    number,
    rotated_box,
)

_CORNERS = "xmin", "ymin", "xmax", "ymax"
_ROTATED = "cx", "cy", "w", "h", "angle"


def read_labels(path: Path) -> Labels:
    root = read_xml(path)
    with reading(path):
        if root.tag != "annotation":
            raise ValueError(f"not Pascal VOC, which starts with <annotation> and not <{root.tag}>")
        builder = LabelBuilder(*_numbers(root, "size", ("width", "height"), default="0"))
        for count, element in enumerate(root.findall("object"), 1):
            if not (name := element.findtext("name", "")).strip():
                raise ValueError(f"object {count} has no <name>")
            difficult, crowd = element.findtext("difficult"), element.findtext("iscrowd")
            builder.add(name, _outline(element), is_true(difficult), is_true(crowd))
    return builder.build(path, "voc")


def image_named(path: Path) -> str:
    root = read_xml(path)
    return f"{root.findtext('folder', '').strip()}/{root.findtext('filename', '').strip()}"


def _outline(element: Element) -> list[Point]:
    if element.find("robndbox") is not None and element.find("bndbox") is None:  # roLabelImg's
        x, y, width, height, radians = _numbers(element, "robndbox", _ROTATED)
        corners = x - width / 2, y - height / 2, x + width / 2, y + height / 2
        return rotated_box(corners, math.degrees(radians))
    degrees = 0.0
    for attributes in element.findall("attributes"):  # CVAT's
        degrees = number(attributes.findtext("attribute[name='rotation']/value") or 0)
    return rotated_box(_numbers(element, "bndbox", _CORNERS), degrees)


def format_labels(sample: Sample, names: Sequence[str]) -> str:
    root = Element("annotation")
    _add(root, folder=sample.path.parent.name, filename=sample.path.name)
    _add(SubElement(root, "size"), width=sample.size[0], height=sample.size[1], depth=3)
    for box, class_id, is_difficult, is_crowd in sample.rows():
        element, name = SubElement(root, "object"), names[class_id]
        _add(element, name=name, pose="Unspecified", truncated=0, difficult=int(is_difficult))
        if is_crowd:
            _add(element, iscrowd=1)
        corners = (f"{value:.2f}".rstrip("0").rstrip(".") for value in box)
        _add(SubElement(element, "bndbox"), **dict(zip(_CORNERS, corners, strict=True)))
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode") + "\n"


def _numbers(element: Element, group: str, tags: Sequence[str], default: str = "") -> list[float]:
    parent, values = element.find(group), []  # a path in one call takes ten times as long
    for tag in tags:
        try:
            values.append(number((None if parent is None else parent.findtext(tag)) or default))
        except ValueError as error:
            raise ValueError(f"<{group}/{tag}>: {error}") from None
    return values


def _add(parent: Element, **children: object) -> None:
    for tag, value in children.items():
        SubElement(parent, tag).text = str(value)
