"""Convolution blocks that backbones, necks and heads share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Protocol, runtime_checkable

import torch
from torch import Tensor, nn
from torch.nn import functional

from fieldlens.zoo import Architecture

Gate = Callable[[int], nn.Module]
"""Makes a block that keeps the shape of a map with so many channels."""

_ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "relu": partial(nn.ReLU, inplace=True),
    "leaky": partial(nn.LeakyReLU, 0.1, inplace=True),
    "silu": nn.SiLU,
    "mish": nn.Mish,
}


class Level(NamedTuple):
    """The shape of a feature map, which lets the next part size itself."""

    channels: int
    stride: int


@runtime_checkable
class Graft(Protocol):
    """A block that can join a trained network without spoiling what it computes."""

    def graft(self, replaced: Mapping[str, Tensor]) -> None:
        """`replaced` has the weights of whatever stood in this block's place."""


@dataclass(frozen=True)
class Convs:
    """Makes a family's convolution, BatchNorm and activation."""

    activation: str = "relu"
    eps: float = 1e-5
    momentum: float = 0.1
    separable: bool = False

    @staticmethod
    def of(spec: Architecture) -> "Convs":
        return Convs(spec.activation, spec.norm_eps, spec.norm_momentum, spec.separable)

    def __call__(self, inputs: int, outputs: int, kernel: int = 1, stride: int = 1) -> nn.Module:
        if self.separable and kernel > 1:
            depthwise = StridedDepthwise if stride > 1 else nn.Conv2d
            conv = depthwise(inputs, inputs, kernel, stride, kernel // 2, groups=inputs, bias=False)
            return nn.Sequential(self.around(conv, inputs), self(inputs, outputs))
        conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
        return self.around(conv, outputs)

    def around(self, conv: nn.Module, outputs: int) -> nn.Module:
        norm = nn.BatchNorm2d(outputs, self.eps, self.momentum)
        return nn.Sequential(conv, norm, _ACTIVATIONS[self.activation]())

    @property
    def dense(self) -> "Convs":
        return replace(self, separable=False)


def concatenate(maps: Sequence[Tensor]) -> Tensor:
    """Join maps by channel, and hand each a gradient that is compact in memory.

    A slice of a channels-last gradient is too narrow for the CPU's vector kernels, which makes an
    activation's backward pass six times slower.
    """
    views = [m.view_as(m) if m.requires_grad and m.is_cpu else m for m in maps]
    for view, source in zip(views, maps, strict=True):
        if view is not source:
            view.register_hook(lambda grad: grad.contiguous(memory_format=torch.channels_last))
    return torch.cat(views, 1)


class Bottleneck(nn.Sequential):
    """Two convolutions, with or without a shortcut."""

    def __init__(self, first: nn.Module, second: nn.Module, is_residual: bool = True) -> None:
        super().__init__(first, second)
        self.is_residual = is_residual

    def forward(self, features: Tensor) -> Tensor:
        result = super().forward(features)
        return features + result if self.is_residual else result


class C2f(nn.Module):
    """YOLOv8's block: half the channels run through a chain of units, and every link is kept."""

    def __init__(
        self,
        conv: Convs,
        inputs: int,
        outputs: int,
        units: int,
        is_residual: bool = False,
        gate: Gate = nn.Identity,
    ) -> None:
        super().__init__()
        half = outputs // 2
        self.open = conv(inputs, 2 * half)
        self.units = nn.ModuleList(
            Bottleneck(conv(half, half, 3), conv(half, half, 3), is_residual) for _ in range(units)
        )
        self.gate = gate((2 + units) * half)
        self.close = conv((2 + units) * half, outputs)

    def forward(self, features: Tensor) -> Tensor:
        links = list(self.open(features).chunk(2, 1))
        for unit in self.units:
            links.append(unit(links[-1]))
        return self.close(self.gate(concatenate(links)))


class Csp(nn.Module):
    """A cross-stage partial block: `half` channels run through `units`, and as many go round."""

    def __init__(
        self,
        conv: Convs,
        inputs: int,
        half: int,
        outputs: int,
        units: Sequence[nn.Module],
        gate: Gate = nn.Identity,
    ) -> None:
        super().__init__()
        # Declared in the order of Darknet's weight files.
        self.bypass = conv(inputs, half)
        self.main = conv(inputs, half)
        self.units = nn.Sequential(*units)
        self.gate = gate(2 * half)
        self.close = conv(2 * half, outputs)

    def forward(self, features: Tensor) -> Tensor:
        both = concatenate([self.units(self.main(features)), self.bypass(features)])
        return self.close(self.gate(both))


def yolox_csp(
    conv: Convs,
    inputs: int,
    outputs: int,
    units: int,
    is_residual: bool = False,
    gate: Gate = nn.Identity,
) -> Csp:
    half = outputs // 2
    chain = [Bottleneck(conv(half, half), conv(half, half, 3), is_residual) for _ in range(units)]
    return Csp(conv, inputs, half, outputs, chain, gate)


class PyramidPool(nn.Module):
    """A map beside its 5, 9 and 13 px maxima, which three 5 px pools in a row give for less."""

    def __init__(self, widest_first: bool = False) -> None:
        super().__init__()
        self.widest_first = widest_first

    def forward(self, features: Tensor) -> Tensor:
        maps = [features]
        for _ in range(3):
            maps.append(functional.max_pool2d(maps[-1], 5, 1, 2))
        return torch.cat(maps[::-1] if self.widest_first else maps, 1)


def pooling_block(conv: Convs, inputs: int, outputs: int) -> nn.Module:
    """YOLOX's SPP and YOLOv8's SPPF, which compute the same."""
    return nn.Sequential(conv(inputs, inputs // 2), PyramidPool(), conv(inputs // 2 * 4, outputs))


def alternating(conv: Convs, inputs: int, width: int, layers: int) -> nn.Sequential:
    """Darknet's run of a 1x1 to `width`, a 3x3 to twice that, a 1x1 again, and so on."""
    return nn.Sequential(
        *(
            conv(width, 2 * width, 3) if index % 2 else conv(2 * width if index else inputs, width)
            for index in range(layers)
        )
    )


class Normalise(nn.Module):
    """From RGB in 0..255 to what a backbone was trained on; `mean` and `std` are of 0..1."""

    mean: Tensor
    std: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("mean", 255.0 * torch.tensor(mean).view(3, 1, 1))
        self.register_buffer("std", 255.0 * torch.tensor(std).view(3, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        return (images - self.mean).div_(self.std)


class StridedDepthwise(nn.Conv2d):
    """The same convolution, with a way round a slow gradient.

    oneDNN has no fast bfloat16 kernel for the gradient of a strided depthwise convolution.
    Convolving at stride 1 and dropping the extra outputs is some twenty times quicker.
    """

    def forward(self, input: Tensor) -> Tensor:
        if not (input.requires_grad and input.is_cpu and input.dtype == torch.bfloat16):
            return super().forward(input)
        dense = functional.conv2d(
            input, self.weight, self.bias, 1, self.padding, self.dilation, self.groups
        )
        return functional.avg_pool2d(dense, 1, self.stride)
