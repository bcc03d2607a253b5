"""A last backbone stage made of a dense block (Huang et al., CVPR 2017), eSE and a shortcut."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from fieldlens.networks.attention import EffectiveSqueeze
from fieldlens.networks.blocks import Level

_LAYERS, _GROWTH, _INNER = 3, 32, 128


class DenseStage(nn.Module):
    def __init__(self, source: Level) -> None:
        super().__init__()
        widths = [source.channels + _GROWTH * index for index in range(_LAYERS + 1)]
        self.level = Level(widths[-1], 2 * source.stride)
        self.layers = nn.ModuleList(
            nn.Sequential(*_preactivated(width, _INNER, 1), *_preactivated(_INNER, _GROWTH, 3))
            for width in widths[:-1]
        )
        self.gate = EffectiveSqueeze(widths[-1])

    def forward(self, features: Tensor) -> Tensor:
        features = functional.avg_pool2d(features, 2)
        for layer in self.layers:
            features = torch.cat([features, layer(features)], 1)
        return features + self.gate(features)


def _preactivated(inputs: int, outputs: int, kernel: int) -> list[nn.Module]:
    conv = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False)
    nn.init.kaiming_normal_(conv.weight)
    return [nn.BatchNorm2d(inputs), nn.ReLU(inplace=True), conv]
