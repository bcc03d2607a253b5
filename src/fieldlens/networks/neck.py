"""Necks, which mix a backbone's maps."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional

from fieldlens.networks.blocks import Level, conv_block


class TopDownNeck(nn.Module):
    """Adds each coarser map into the next finer one, and gives the finest `outputs` of them."""

    def __init__(self, inputs: Sequence[Level], width: int, outputs: int) -> None:
        super().__init__()
        self.levels = [Level(width, level.stride) for level in inputs[:outputs]]
        self.laterals = nn.ModuleList(conv_block(level.channels, width, 1) for level in inputs)
        self.mixers = nn.ModuleList(conv_block(width, width, 3) for _ in self.levels)

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        merged: list[Tensor] = []
        for index in reversed(range(len(maps))):
            features = self.laterals[index](maps[index])
            if merged:
                features = features + functional.interpolate(merged[0], scale_factor=2.0)
            merged.insert(0, self.mixers[index](features) if index < len(self.mixers) else features)
        return merged[: len(self.mixers)]
