"""Losses. Each takes a `Prediction` and `Targets`, and gives named terms to be summed."""

from collections.abc import Callable

from torch import Tensor

from fieldlens.core.errors import InputError
from fieldlens.networks import Prediction
from fieldlens.training.assigners.aligned import TaskAlignedAssigner
from fieldlens.training.assigners.anchors import AnchorAssigner
from fieldlens.training.assigners.atss import AtssAssigner
from fieldlens.training.assigners.simota import SimOtaAssigner
from fieldlens.training.batches import Targets
from fieldlens.training.losses.darknet import DarknetLoss
from fieldlens.training.losses.distances import AlignedLoss, GeneralisedFocalLoss
from fieldlens.training.losses.yolox import YoloxLoss
from fieldlens.training.overlap import complete_iou, generalised_iou
from fieldlens.zoo import Spec
from fieldlens.zoo.overrides import LOSS_SETTINGS
from fieldlens.zoo.parts import choose_part
from fieldlens.zoo.specs import TORCHVISION_HEADS

Loss = Callable[[Prediction, Targets], dict[str, Tensor]]


def _one_cell(spec: Spec) -> float:
    return spec.architecture.head_strides[0] + 0.02


def _yolov8(spec: Spec) -> Loss:
    second_finest = max(_one_cell(spec), *spec.architecture.head_strides[:2])
    assigner = TaskAlignedAssigner(second_finest, complete_iou, may_pad=True)
    return AlignedLoss(assigner, complete_iou, spec.loss)


def _aligned(spec: Spec) -> Loss:
    assigner = TaskAlignedAssigner(_one_cell(spec), may_pad=True)
    return AlignedLoss(assigner, generalised_iou, spec.loss)


_LOSSES: dict[str, Callable[[Spec], Loss]] = {
    "aligned": _aligned,
    "yolov8": _yolov8,
    "gfl": lambda s: GeneralisedFocalLoss(AtssAssigner(_one_cell(s)), s.loss),
    "yolox": lambda s: YoloxLoss(SimOtaAssigner(), s.loss),
    "yolov3": lambda s: DarknetLoss(AnchorAssigner(), "squared", s.loss),
    "yolov3-paddle": lambda s: DarknetLoss(AnchorAssigner(), "absolute", s.loss),
    "yolov4": lambda s: DarknetLoss(AnchorAssigner(also_above=0.213), "ciou", s.loss),
}


def build_loss(spec: Spec) -> Loss | None:
    """None for a head that brings its own."""
    name, head, coding = spec.loss.kind, spec.architecture.head, spec.architecture.box_coding
    if spec.loss.focal_gamma and coding == "distances":
        raise InputError(
            "focal_gamma is for objectness, which only the yolox and Darknet losses have"
        )
    if (name == "torchvision") != (head in TORCHVISION_HEADS):
        raise InputError(
            "loss=torchvision goes with the faster-rcnn and ssd heads, and they with it"
        )
    if name == "torchvision":
        return None
    needed = LOSS_SETTINGS.get(name, {}).get("box_coding", coding)
    if needed != coding:
        raise InputError(f"the {name} loss needs box_coding={needed}, not {coding}")
    return choose_part("loss", name, _LOSSES)(spec)
