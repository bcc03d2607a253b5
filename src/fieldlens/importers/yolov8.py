"""YOLOv8 checkpoints from Ultralytics: any size, plain or with a P2 head."""

from pathlib import Path

from torch import Tensor

from fieldlens.core.errors import InputError
from fieldlens.importers.imported import Imported, checked, numbered, renamed
from fieldlens.zoo import MODELS
from fieldlens.zoo.overrides import changed

_INSIDE_BLOCKS = [
    (r"\.conv\.(?=weight)", ".0."),
    (r"\.bn\.", ".1."),
    (r"^neck\.top\.cv1", "neck.top.0"),
    (r"^neck\.top\.cv2", "neck.top.2"),
    (r"\.m\.(\d+)\.cv1", r".units.\1.0"),
    (r"\.m\.(\d+)\.cv2", r".units.\1.1"),
    (r"\.cv1", ".open"),
    (r"\.cv2", ".close"),
]


def from_yolov8(tensors: dict[str, Tensor], names: object, path: Path) -> Imported:
    width = len(tensors["model.0.conv.weight"])
    models = [n for n in (f"yolov8{s}" for s in "nsmlx") if MODELS[n].architecture.width == width]
    finest = 2 if "model.28.cv3.0.2.bias" in tensors else 3
    levels = [f"P{level}" for level in range(finest, 6)]
    layers = _layers(levels)
    scores = tensors.get(f"model.{len(layers)}.cv3.0.2.bias")
    if not models or scores is None:
        raise InputError(f"{path}: is not a YOLOv8 detector; for other models, give an ONNX export")

    head = rf"^model\.{len(layers)}\."
    renaming = [(rf"^model\.{index}\.", f"{name}.") for index, name in enumerate(layers) if name]
    for index, level in enumerate(levels):
        for theirs, ours in (("cv2", "box"), ("cv3", "class")):
            renaming.append((rf"{head}{theirs}\.{index}\.2\.", f"head.{ours}_outputs.{level}."))
            renaming.append((rf"{head}{theirs}\.{index}\.", f"head.{ours}_towers.{level}."))
    learnt = {name: tensor for name, tensor in tensors.items() if ".dfl." not in name}
    if isinstance(names, dict):
        names = list(names.values())
    if not isinstance(names, list) or len(names) != len(scores):
        names = numbered(len(scores))
    architecture = changed(MODELS[models[0]], head_levels=levels).architecture
    own = renamed(learnt, [*renaming, *_INSIDE_BLOCKS])
    return checked(path, models[0], architecture, own, [str(name) for name in names])


def _layers(levels: list[str]) -> list[str | None]:
    """Our name for each of their numbered layers before the head; None where it has no weights."""
    layers: list[str | None] = ["backbone.stages.P1.down"]
    for level in range(2, 6):
        layers += [f"backbone.stages.P{level}.down", f"backbone.stages.P{level}.block"]
    layers.append("neck.top")
    for name in reversed(levels[:-1]):
        layers += [None, None, f"neck.descents.{name}.block"]
    for name in levels[1:]:
        layers += [f"neck.ascents.{name}.arriving", None, f"neck.ascents.{name}.block"]
    return layers
