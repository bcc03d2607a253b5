"""Pascal VOC labels: an XML file an image, with corners in pixels."""

import math
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import numpy as np

from fieldlens.core.boxes import as_boxes, rescale
from fieldlens.core.errors import InputError
from fieldlens.core.files import read_text
from fieldlens.core.images import PhotoFile
from fieldlens.datasets.dataset import Labels, Sample

_CORNERS = "xmin", "ymin", "xmax", "ymax"


def read_labels(path: Path, photo: PhotoFile) -> Labels:
    text = read_text(path)
    try:
        labels = _parse(ElementTree.fromstring(text.lstrip()), photo)
    except (ElementTree.ParseError, ValueError) as error:
        raise InputError(f"{path}: {error}") from None
    is_outside = ((labels.boxes[:, :2] > photo.size) | (labels.boxes[:, 2:] < 0)).any(axis=1)
    if is_outside.any():
        raise InputError(f"{path}: object {is_outside.argmax() + 1} is outside the image")
    return labels


def format_labels(sample: Sample, names: Sequence[str]) -> str:
    root = Element("annotation")
    _add(root, folder=sample.path.parent.name, filename=sample.path.name)
    _add(SubElement(root, "size"), width=sample.size[0], height=sample.size[1], depth=3)
    for box, class_id, hard in zip(sample.boxes, sample.class_ids, sample.difficult, strict=True):
        element = SubElement(root, "object")
        _add(element, name=names[class_id], pose="Unspecified", truncated=0, difficult=int(hard))
        corners = dict(zip(_CORNERS, box.round().astype(int), strict=True))
        _add(SubElement(element, "bndbox"), **corners)
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode") + "\n"


def _parse(root: Element, photo: PhotoFile) -> Labels:
    if root.tag != "annotation":
        raise ValueError(f"not Pascal VOC, which starts with <annotation> and not <{root.tag}>")
    objects = root.findall("object")
    names = [element.findtext("name", "").strip() for element in objects]
    if "" in names:
        raise ValueError(f"object {names.index('') + 1} has no <name>")
    corners = [[_number(element, f"bndbox/{tag}") for tag in _CORNERS] for element in objects]
    boxes = as_boxes(np.sort(np.reshape(corners, (-1, 2, 2)), axis=1))
    difficult = [e.findtext("difficult", "").strip().lower() in ("1", "true") for e in objects]

    width, height = (round(_number(root, f"size/{tag}", "0")) for tag in ("width", "height"))
    if (width, height) == photo.size or not (width and height):
        return Labels(boxes, names, difficult)
    if (width, height) == photo.stored_size:
        return Labels(photo.turn_upright(boxes), names, difficult)
    if math.isclose(width / height, photo.size[0] / photo.size[1], rel_tol=0.01):
        return Labels(rescale(boxes, (width, height), photo.size), names, difficult)
    raise ValueError(
        f"drawn on a {width}x{height} picture, but {photo.path.name} is "
        f"{photo.size[0]}x{photo.size[1]}: it was turned or cropped after labelling"
    )


def _number(element: Element, path: str, default: str = "") -> float:
    text = element.findtext(path, "").strip() or default
    try:
        value = float(text.replace(",", "."))
    except ValueError:
        value = math.nan
    if not abs(value) < 1e7:
        raise ValueError(f"<{path}> must be a number of pixels, not {text!r}")
    return value


def _add(parent: Element, **children: object) -> None:
    for tag, value in children.items():
        SubElement(parent, tag).text = str(value)
