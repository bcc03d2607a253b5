"""Pascal VOC labels: an XML file an image, with corners in pixels."""

import math
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from fieldlens.core.files import read_text
from fieldlens.datasets.dataset import Sample
from fieldlens.datasets.formats.documents import parse_xml, reading
from fieldlens.datasets.formats.marks import Marks, Point, is_true, number, turned_box

_CORNERS = "xmin", "ymin", "xmax", "ymax"
_TURNED = "cx", "cy", "w", "h", "angle"


def read_marks(path: Path) -> Marks:
    root = parse_xml(read_text(path), path)
    with reading(path):
        if root.tag != "annotation":
            raise ValueError(f"not Pascal VOC, which starts with <annotation> and not <{root.tag}>")
        width, height = _numbers(root, "size", ("width", "height"), default="0")
        marks = Marks((width, height))
        for count, element in enumerate(root.findall("object"), 1):
            if not (name := element.findtext("name", "")).strip():
                raise ValueError(f"object {count} has no <name>")
            difficult, crowd = element.findtext("difficult"), element.findtext("iscrowd")
            marks.add(name, _outline(element), is_true(difficult), is_true(crowd))
    return marks


def image_named(path: Path) -> str:
    root = parse_xml(read_text(path), path)
    return f"{root.findtext('folder', '').strip()}/{root.findtext('filename', '').strip()}"


def _outline(element: Element) -> list[Point]:
    if element.find("robndbox") is not None and element.find("bndbox") is None:  # roLabelImg's
        x, y, width, height, radians = _numbers(element, "robndbox", _TURNED)
        corners = x - width / 2, y - height / 2, x + width / 2, y + height / 2
        return turned_box(corners, math.degrees(radians))
    degrees = 0.0
    for attributes in element.findall("attributes"):  # CVAT's
        degrees = number(attributes.findtext("attribute[name='rotation']/value") or 0)
    return turned_box(_numbers(element, "bndbox", _CORNERS), degrees)


def format_labels(sample: Sample, names: Sequence[str]) -> str:
    root = Element("annotation")
    _add(root, folder=sample.path.parent.name, filename=sample.path.name)
    _add(SubElement(root, "size"), width=sample.size[0], height=sample.size[1], depth=3)
    for index, box in enumerate(sample.objects.xyxy.tolist()):
        element, name = SubElement(root, "object"), names[sample.objects.class_ids[index]]
        _add(
            element,
            name=name,
            pose="Unspecified",
            truncated=0,
            difficult=int(sample.objects.is_difficult[index]),
        )
        if sample.objects.is_crowd[index]:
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
