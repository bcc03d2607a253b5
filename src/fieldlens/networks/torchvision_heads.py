"""torchvision's Faster R-CNN and SSD, as heads on any backbone.

They keep their own matching and losses. Their own post-processing, with its score floor and cap
on boxes, is never called: every box goes to the one NMS.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.models import detection
from torchvision.models.detection.anchor_utils import AnchorGenerator, DefaultBoxGenerator
from torchvision.models.detection.image_list import ImageList
from torchvision.ops import MultiScaleRoIAlign, box_iou

from fieldlens.core.errors import InputError
from fieldlens.networks.blocks import Level

Labels = list[dict[str, Tensor]]

_PROPOSALS = 2000
_SSD_SCALES = 0.07, 0.15, 0.33, 0.51, 0.69, 0.87, 1.05


class Candidates(NamedTuple):
    boxes: Tensor
    """`[B, N, 4]`."""
    scores: Tensor
    """`[B, N, classes]`."""


class TorchvisionHead(nn.Module, ABC):
    """Computes in float32, since torchvision gives coordinates the precision of its maps."""

    def __init__(self, levels: Sequence[Level]) -> None:
        super().__init__()
        self.stride = levels[0].stride

    def forward(self, maps: list[Tensor]) -> Candidates:
        with torch.autocast(maps[0].device.type, enabled=False):
            return self._detect(self._image_list(maps[0]), [m.float() for m in maps])

    def losses(
        self, maps: list[Tensor], boxes: Tensor, class_ids: Tensor, image_ids: Tensor
    ) -> dict[str, Tensor]:
        labels = [
            {"boxes": boxes[image_ids == image], "labels": class_ids[image_ids == image] + 1}
            for image in range(len(maps[0]))
        ]
        with torch.autocast(maps[0].device.type, enabled=False):
            return self._losses(self._image_list(maps[0]), [m.float() for m in maps], labels)

    @abstractmethod
    def _detect(self, images: ImageList, maps: list[Tensor]) -> Candidates: ...

    @abstractmethod
    def _losses(
        self, images: ImageList, maps: list[Tensor], labels: Labels
    ) -> dict[str, Tensor]: ...

    def _image_list(self, finest: Tensor) -> ImageList:
        """Images of the right size and no content, which is all that torchvision asks of them."""
        height, width = (int(side) * self.stride for side in finest.shape[2:])
        empty = torch.empty(len(finest), 0, height, width)
        return ImageList(empty, [(height, width)] * len(finest))


class FasterRcnnHead(TorchvisionHead):
    def __init__(self, levels: Sequence[Level], classes: int) -> None:
        super().__init__(levels)
        if len({level.channels for level in levels}) > 1:
            raise InputError("the faster-rcnn head needs a neck of one width: fpn or top-down")
        strides = [*(level.stride for level in levels), 2 * levels[-1].stride]
        whole = detection.FasterRCNN(
            _dummy_backbone(levels[0].channels),
            classes + 1,
            rpn_anchor_generator=AnchorGenerator(
                [(8 * stride,) for stride in strides], [(0.5, 1.0, 2.0)] * len(strides)
            ),
            rpn_pre_nms_top_n_test=_PROPOSALS,
            rpn_post_nms_top_n_test=_PROPOSALS,
            box_roi_pool=MultiScaleRoIAlign([str(index) for index in range(len(levels))], 7, 2),
        )
        self.proposer, self.refiner, self.classes = whole.rpn, whole.roi_heads, classes

    def _detect(self, images: ImageList, maps: list[Tensor]) -> Candidates:
        """For one image. Each proposal gives a box for each class, which scores for it alone."""
        named, refiner = _pyramid(maps), self.refiner
        proposals, _ = self.proposer(images, named)
        pooled = refiner.box_roi_pool(named, proposals, images.image_sizes)
        logits, offsets = refiner.box_predictor(refiner.box_head(pooled))
        boxes = refiner.box_coder.decode_single(offsets[:, 4:], proposals[0])
        scores = logits.softmax(1)[:, 1:, None] * torch.eye(self.classes, device=logits.device)
        return Candidates(boxes.reshape(1, -1, 4), scores.reshape(1, -1, self.classes))

    def _losses(self, images: ImageList, maps: list[Tensor], labels: Labels) -> dict[str, Tensor]:
        named = _pyramid(maps)
        proposals, first = self.proposer(images, named, labels)
        _, second = self.refiner(named, proposals, images.image_sizes, labels)
        return {
            "object_loss": first["loss_objectness"],
            "class_loss": second["loss_classifier"],
            "box_loss": first["loss_rpn_box_reg"] + second["loss_box_reg"],
        }


class SsdHead(TorchvisionHead):
    def __init__(self, levels: Sequence[Level], classes: int) -> None:
        super().__init__(levels)
        count = len(levels)
        ratios = [[2, 3] if 0 < index < count - 2 else [2] for index in range(count)]
        scales = np.interp(np.linspace(0, 6, count + 1), range(7), _SSD_SCALES).tolist()
        self.ssd = detection.ssd.SSD(
            _dummy_backbone([level.channels for level in levels]),
            DefaultBoxGenerator(ratios, scales=scales),
            (0, 0),
            classes + 1,
        )

    def _detect(self, images: ImageList, maps: list[Tensor]) -> Candidates:
        outputs, defaults = self.ssd.head(maps), self.ssd.anchor_generator(images, maps)
        boxes = [
            self.ssd.box_coder.decode_single(outputs["bbox_regression"][image], anchors)
            for image, anchors in enumerate(defaults)
        ]
        return Candidates(torch.stack(boxes), outputs["cls_logits"].softmax(2)[..., 1:])

    def _losses(self, images: ImageList, maps: list[Tensor], labels: Labels) -> dict[str, Tensor]:
        defaults = self.ssd.anchor_generator(images, maps)
        matches = [
            self.ssd.proposal_matcher(box_iou(label["boxes"], anchors))
            if len(label["boxes"])
            else torch.full((len(anchors),), -1, device=anchors.device)
            for label, anchors in zip(labels, defaults, strict=True)
        ]
        terms = self.ssd.compute_loss(labels, self.ssd.head(maps), defaults, matches)
        return {"class_loss": terms["classification"], "box_loss": terms["bbox_regression"]}


def _dummy_backbone(channels: int | list[int]) -> Any:
    """A backbone as far as torchvision's constructors look."""
    backbone: Any = nn.Identity()
    backbone.out_channels = channels
    return backbone


def _pyramid(maps: list[Tensor]) -> dict[str, Tensor]:
    """The maps by name, and a coarser one for the largest anchors."""
    return {str(i): m for i, m in enumerate([*maps, functional.max_pool2d(maps[-1], 1, 2)])}
