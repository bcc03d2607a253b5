"""The YOLOX authors' checkpoints, of any size."""

import re
from pathlib import Path

import torch
from torch import Tensor

from fieldlens.core.errors import InputError
from fieldlens.importers.imported import Imported, checked, numbered, renamed
from fieldlens.zoo import MODELS
from fieldlens.zoo.overrides import changed

_STEM = "backbone.stages.P1.stem.0.weight"
_FIRST_UNITS = "backbone.stages.P2.block.units"
_MODELS_BY_WIDTH = {16: "yolox-nano", 24: "yolox-tiny"}
_PARTS = {
    "backbone.backbone.stem.conv": "backbone.stages.P1.stem",
    **{f"backbone.backbone.dark{n}.0": f"backbone.stages.P{n}.down" for n in range(2, 6)},
    **{f"backbone.backbone.dark{n}.1": f"backbone.stages.P{n}.block" for n in range(2, 5)},
    "backbone.backbone.dark5.1.conv1": "backbone.stages.P5.pool.0",
    "backbone.backbone.dark5.1.conv2": "backbone.stages.P5.pool.2",
    "backbone.backbone.dark5.2": "backbone.stages.P5.block",
    "backbone.lateral_conv0": "neck.top",
    "backbone.C3_p4": "neck.descents.P4.block.0",
    "backbone.reduce_conv1": "neck.descents.P4.block.1",
    "backbone.C3_p3": "neck.descents.P3.block.0",
    "backbone.bu_conv2": "neck.ascents.P4.arriving",
    "backbone.C3_n3": "neck.ascents.P4.block",
    "backbone.bu_conv1": "neck.ascents.P5.arriving",
    "backbone.C3_n4": "neck.ascents.P5.block",
    **{
        f"head.{theirs}.{index}": f"head.{ours}.P{index + 3}"
        for index in range(3)
        for theirs, ours in {
            "stems": "trunks",
            "reg_convs": "box_towers",
            "cls_convs": "class_towers",
            "reg_preds": "box_outputs",
            "obj_preds": "object_outputs",
            "cls_preds": "class_outputs",
        }.items()
    },
}
_RENAMING = [
    *((f"^{re.escape(theirs)}\\.", f"{ours}.") for theirs, ours in _PARTS.items()),
    (r"\.m\.(\d+)\.conv1\.", r".units.\1.0."),
    (r"\.m\.(\d+)\.conv2\.", r".units.\1.1."),
    (r"\.conv1\.", ".main."),
    (r"\.conv2\.", ".bypass."),
    (r"\.conv3\.", ".close."),
    (r"\.d?conv\.", ".0."),
    (r"\.pconv\.", ".1."),
    (r"\.conv\.", ".0."),
    (r"\.bn\.", ".1."),
]


def from_yolox(theirs: dict[str, Tensor], path: Path) -> Imported:
    tensors = renamed(theirs, _RENAMING)
    scores = tensors.get("head.class_outputs.P3.bias")
    if scores is None:
        raise InputError(f"{path}: has a YOLOX backbone, but not its head")
    for name in [name for name in tensors if ".object_outputs." in name]:
        boxes = name.replace("object_outputs", "box_outputs")
        tensors[boxes] = torch.cat([tensors[boxes], tensors.pop(name)])
    # They feed BGR, so the three colours of each of the four pixels change places.
    tensors[_STEM] = tensors[_STEM].unflatten(1, (4, 3)).flip(2).flatten(1, 2)
    width = len(tensors[_STEM])
    model = _MODELS_BY_WIDTH.get(width, "yolox-s")
    units = {name.split(".")[5] for name in tensors if name.startswith(_FIRST_UNITS)}
    spec = changed(
        MODELS[model],
        width=width,
        max_width=max(1024, 16 * width),
        depth=len(units),
        separable=any(".dconv." in name for name in theirs),
    )
    return checked(path, model, spec.architecture, tensors, numbered(len(scores)))
