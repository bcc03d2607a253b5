"""A backbone, a neck and a head, joined."""

from pathlib import Path

import torch
from torch import Tensor, nn

from fieldlens.networks.attention import gate_for
from fieldlens.networks.backbones import DenseStage, build_backbone
from fieldlens.networks.box_coders import Prediction
from fieldlens.networks.heads import build_head
from fieldlens.networks.necks import build_neck
from fieldlens.networks.torchvision_heads import Candidates, TorchvisionHead
from fieldlens.zoo import Architecture
from fieldlens.zoo.specs import level_at


class DetectorNetwork(nn.Module):
    """Takes `uint8[B, H, W, 3]`, with H and W multiples of 32."""

    def __init__(self, spec: Architecture, classes: int, backbone_file: Path | None = None) -> None:
        super().__init__()
        self.spec = spec
        self.backbone = build_backbone(spec, backbone_file)
        levels = self.backbone.levels
        self.dense = DenseStage(levels[-1]) if spec.last_stage == "dense" else None
        if self.dense:
            levels = [*levels, self.dense.level]
        self.gates = nn.ModuleDict(
            {level_at(s): gate_for(spec, "output", s)(channels) for channels, s in levels}
        )
        self.neck = build_neck(levels, spec)
        self._head_inputs = [
            index
            for index, (_, stride) in enumerate(self.neck.levels)
            if stride in spec.head_strides or stride > spec.depth_stride
        ]
        levels = [self.neck.levels[index] for index in self._head_inputs]
        self.dropout = nn.Dropout2d(spec.dropout) if spec.dropout else nn.Identity()
        self.head = build_head(levels, classes, spec)

    def forward(self, images: Tensor) -> Prediction | Candidates:
        return self.head(self.features(images))

    def features(self, images: Tensor) -> list[Tensor]:
        """The maps that the head reads. A backbone that is in evaluation mode learns nothing."""
        with torch.set_grad_enabled(torch.is_grad_enabled() and self.backbone.training):
            maps = self.backbone(images.permute(0, 3, 1, 2).float())
        if self.dense:
            maps = [*maps, self.dense(maps[-1])]
        maps = self.neck([gate(m) for gate, m in zip(self.gates.values(), maps, strict=True)])
        return [self.dropout(maps[index]) for index in self._head_inputs]

    @property
    def has_fixed_size(self) -> bool:
        """Whether an exported graph takes only the size that it was traced at."""
        is_fixed = getattr(self.backbone, "has_fixed_size", False)
        return is_fixed or isinstance(self.head, TorchvisionHead)

    @property
    def needs_window(self) -> bool:
        """Whether it must detect at the size of its training patches.

        A block that pools over the whole map sees other statistics at another size.
        """
        spec = self.spec
        pools = spec.attention != "none" or spec.second_conv != "plain" or spec.transformer
        is_global = getattr(self.backbone, "is_global", False)
        return pools or bool(self.dense) or is_global or self.has_fixed_size


class Deployed(nn.Module):
    """A network as the runtime sees it: one image in, `boxes[N, 4]` and `scores[N, C]` out."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        found = self.network(image)
        return found.boxes.flatten(0, 1), found.scores.flatten(0, 1)
