"""A backbone, a neck and a head, joined."""

from pathlib import Path

import torch
from torch import Tensor, nn

from fieldlens.core.errors import InputError
from fieldlens.networks.attention import gate_for
from fieldlens.networks.box_coders import Prediction
from fieldlens.networks.darknets import DARKNETS, Darknet
from fieldlens.networks.dense import DenseStage
from fieldlens.networks.heads import DenseHead
from fieldlens.networks.necks import build_neck
from fieldlens.networks.timm_backbone import TimmBackbone
from fieldlens.networks.torchvision_heads import (
    Candidates,
    FasterRcnnHead,
    SsdHead,
    TorchvisionHead,
)
from fieldlens.zoo import Architecture
from fieldlens.zoo.specs import level_at, stride_of

_TORCHVISION_HEADS = {"faster-rcnn": FasterRcnnHead, "ssd": SsdHead}


class DetectorNetwork(nn.Module):
    """Takes `uint8[B, H, W, 3]`, with H and W multiples of 32."""

    def __init__(self, spec: Architecture, classes: int, timm_weights: Path | None = None) -> None:
        super().__init__()
        self.spec, strides = spec, _backbone_strides(spec)
        self.backbone: Darknet | TimmBackbone = (
            Darknet(spec, strides)
            if spec.backbone in DARKNETS
            else TimmBackbone(spec, strides, timm_weights)
        )
        levels = self.backbone.levels
        self.dense = DenseStage(levels[-1]) if spec.last_stage == "dense" else None
        levels = [*levels, self.dense.level] if self.dense else levels
        self.gates = nn.ModuleDict(
            {level_at(s): gate_for(spec, "output", s)(channels) for channels, s in levels}
        )
        self.neck = build_neck(levels, spec)
        self._headed = [
            index
            for index, (_, stride) in enumerate(self.neck.levels)
            if stride in spec.head_strides or stride > spec.depth_stride
        ]
        levels = [self.neck.levels[index] for index in self._headed]
        self.dropout = nn.Dropout2d(spec.dropout) if spec.dropout else nn.Identity()
        self.head: DenseHead | TorchvisionHead = (
            _TORCHVISION_HEADS[spec.head](levels, classes)
            if spec.head in _TORCHVISION_HEADS
            else DenseHead(levels, classes, spec)
        )

    def forward(self, images: Tensor) -> Prediction | Candidates:
        return self.head(self.features(images))

    def features(self, images: Tensor) -> list[Tensor]:
        """The maps that the head reads. A backbone that is in evaluation mode learns nothing."""
        with torch.set_grad_enabled(torch.is_grad_enabled() and self.backbone.training):
            maps = self.backbone(images.permute(0, 3, 1, 2).float())
        maps = [*maps, self.dense(maps[-1])] if self.dense else maps
        maps = self.neck([gate(m) for gate, m in zip(self.gates.values(), maps, strict=True)])
        return [self.dropout(maps[index]) for index in self._headed]

    @property
    def has_fixed_size(self) -> bool:
        """Whether an exported graph takes only the size that it was traced at."""
        return self.backbone.has_fixed_size or isinstance(self.head, TorchvisionHead)

    @property
    def needs_window(self) -> bool:
        """Whether it must detect at the size of its training crops.

        A block that pools over the whole map sees other statistics at another size.
        """
        spec = self.spec
        pools = spec.attention != "none" or spec.second_conv != "plain" or spec.transformer
        return pools or bool(self.dense) or self.backbone.is_global or self.has_fixed_size


def _backbone_strides(spec: Architecture) -> list[int]:
    heads = spec.head_strides
    if heads[-1] > spec.depth_stride:
        raise InputError(f"a head on {level_at(heads[-1])} needs depth_stride={heads[-1]}")
    deepest = spec.depth_stride // (2 if spec.last_stage == "dense" else 1)
    strides = [stride for stride in (4, 8, 16, 32) if min(heads[0], deepest) <= stride <= deepest]
    reach = range(strides[0], spec.depth_stride + 1) if spec.attention_at == "output" else None
    reach = reach or range(2 if spec.attention_at == "stage" else 4, deepest + 1)
    for name in spec.attention_levels:
        if stride_of(name) not in reach:
            raise InputError(f"this network has no {spec.attention_at} at {name} for attention")
    return strides


class Deployed(nn.Module):
    """A network as the runtime sees it: one image in, `boxes[N, 4]` and `scores[N, C]` out."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        found = self.network(image)
        return found.boxes.flatten(0, 1), found.scores.flatten(0, 1)
