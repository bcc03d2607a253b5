"""Other tools' weights, read as tensors only and renamed for our networks."""

from collections.abc import Callable
from pathlib import Path

from fieldlens.core.errors import InputError
from fieldlens.importers.darknet import read_darknet
from fieldlens.importers.imported import Imported
from fieldlens.importers.pickles import attributes, read_pickle, tensors_in
from fieldlens.importers.yolov8 import from_yolov8
from fieldlens.importers.yolox import from_yolox


def read_checkpoint(path: Path) -> Imported:
    content = read_pickle(path)
    saved = content.get("ema") or content.get("model") or content
    tensors = tensors_in(saved)
    if "backbone.backbone.stem.conv.conv.weight" in tensors:
        return from_yolox(tensors, path)
    if "model.0.conv.weight" in tensors:
        return from_yolov8(tensors, attributes(saved).get("names"), path)
    raise InputError(f"{path}: holds neither a YOLOv8 nor a YOLOX detector")


IMPORTERS: dict[str, Callable[[Path], Imported]] = {
    ".pt": read_checkpoint,
    ".pth": read_checkpoint,
    ".weights": read_darknet,
}
