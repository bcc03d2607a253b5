"""Attention blocks, which reweight a feature map and keep its shape."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional

from fieldlens.networks.blocks import Gate
from fieldlens.zoo import Architecture
from fieldlens.zoo.parts import choose_part
from fieldlens.zoo.specs import level_at

_REDUCTION = 16
_SHUFFLE_GROUPS = 64
_HEADS = 4


def global_average_pool(features: Tensor) -> Tensor:
    return functional.adaptive_avg_pool2d(features, 1)


class Cbam(nn.Module):
    """CBAM: channel attention, then spatial attention (Woo et al., ECCV 2018)."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden = max(1, channels // _REDUCTION)
        self.channel = nn.Sequential(
            nn.Conv2d(channels, hidden, 1), nn.ReLU(), nn.Conv2d(hidden, channels, 1)
        )
        norm = nn.BatchNorm2d(1, momentum=0.01)
        nn.init.zeros_(norm.weight)
        self.spatial = nn.Sequential(nn.Conv2d(2, 1, 7, padding=3, bias=False), norm)

    def forward(self, features: Tensor) -> Tensor:
        maxima = features.amax((2, 3), keepdim=True)
        logits = self.channel(global_average_pool(features)) + self.channel(maxima)
        features = features * logits.sigmoid()
        summary = torch.cat([features.amax(1, keepdim=True), features.mean(1, keepdim=True)], 1)
        return features * self.spatial(summary).sigmoid()


class EffectiveSqueeze(nn.Module):
    """eSE: squeeze and excitation with one layer (Lee and Park, CVPR 2020)."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.excite = nn.Conv2d(channels, channels, 1)

    def forward(self, features: Tensor) -> Tensor:
        return features * functional.hardsigmoid(self.excite(global_average_pool(features)))


class ShuffleAttention(nn.Module):
    """Half of each group is gated by channel, half spatially (Zhang and Yang, ICASSP 2021)."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.groups = math.gcd(_SHUFFLE_GROUPS, channels // 2)
        half = channels // (2 * self.groups)
        self.channel_weight = nn.Parameter(torch.zeros(half))
        self.channel_bias = nn.Parameter(torch.ones(half))
        self.spatial_weight = nn.Parameter(torch.zeros(half))
        self.spatial_bias = nn.Parameter(torch.ones(half))
        self.norm_weight = nn.Parameter(torch.ones(half))
        self.norm_bias = nn.Parameter(torch.zeros(half))
        self.shuffles = True

    def forward(self, features: Tensor) -> Tensor:
        # Both gates are `sigmoid(slope * x + offset)`, so the map is never split or copied.
        mean = global_average_pool(features)
        variance = global_average_pool((features - mean).square()).float()
        zeros = torch.zeros_like(self.norm_bias)
        slope = self._spread(zeros, self.spatial_weight * self.norm_weight)
        slope = slope * (variance + 1e-5).rsqrt()
        offset = (self._spread(self.channel_weight, zeros) - slope) * mean
        spatial_bias = self.spatial_weight * self.norm_bias + self.spatial_bias
        offset = offset + self._spread(self.channel_bias, spatial_bias)
        gated = features * (features * slope.to(mean.dtype) + offset.to(mean.dtype)).sigmoid()
        if not self.shuffles:
            return gated
        halves = gated.permute(0, 2, 3, 1).chunk(2, 3)
        return torch.stack(halves, 4).flatten(3).permute(0, 3, 1, 2)

    def graft(self, replaced: Mapping[str, Tensor]) -> None:
        """Not shuffling equals shuffling the input channels of every layer that reads this too."""
        self.shuffles = False

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self.shuffles)

    def set_extra_state(self, state: Tensor) -> None:
        self.shuffles = bool(state)

    def _spread(self, first_half: Tensor, second_half: Tensor) -> Tensor:
        """A value for each channel, from one for each channel of a group."""
        return torch.cat([first_half, second_half]).repeat(self.groups).view(-1, 1, 1)


class Transformer(nn.Module):
    """C3TR's one layer over a map's cells, with neither normalisation nor activation."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.position = nn.Linear(width, width)
        self.projections = nn.ModuleList(
            nn.Sequential(nn.Linear(width, width, bias=False), nn.Linear(width, width))
            for _ in ("query", "key", "value")
        )
        self.merge = nn.Linear(width, width)
        self.mix = nn.Sequential(*(nn.Linear(width, width, bias=False) for _ in range(2)))

    def forward(self, features: Tensor) -> Tensor:
        tokens = features.flatten(2).transpose(1, 2)
        tokens = tokens + self.position(tokens)
        by_head = len(tokens), -1, _HEADS, self.merge.in_features // _HEADS
        query, key, value = (p(tokens).reshape(by_head).transpose(1, 2) for p in self.projections)
        attended = functional.scaled_dot_product_attention(query, key, value)
        tokens = tokens + self.merge(attended.transpose(1, 2).flatten(2))
        return (tokens + self.mix(tokens)).transpose(1, 2).reshape(features.shape)


_GATES: dict[str, Gate] = {
    "none": nn.Identity,
    "cbam": Cbam,
    "shuffle": ShuffleAttention,
    "ese": EffectiveSqueeze,
}


def gate_for(architecture: Architecture, place: str, stride: int) -> Gate:
    """The attention that belongs at a place and a level, which is mostly none."""
    gate = choose_part("attention", architecture.attention, _GATES)
    levels = architecture.attention_levels
    is_here = place == architecture.attention_at and (not levels or level_at(stride) in levels)
    return gate if is_here else nn.Identity
