"""Small pieces that networks share."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor, bfloat16, nn, tensor
from torch.nn import functional


class Level(NamedTuple):
    """The shape of a feature map, which lets the next part size itself."""

    channels: int
    stride: int


def conv_block(inputs: int, outputs: int, kernel: int) -> nn.Sequential:
    """Convolution, BatchNorm and ReLU, which every engine fuses and quantises well."""
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


class Normalise(nn.Module):
    """From RGB in 0..255 to what a backbone was trained on; `mean` and `std` are of 0..1."""

    mean: Tensor
    std: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("mean", 255 * tensor(mean).view(3, 1, 1))
        self.register_buffer("std", 255 * tensor(std).view(3, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.std


class StridedDepthwise(nn.Conv2d):
    """The same convolution, with a way round a slow gradient.

    oneDNN has no fast bfloat16 kernel for the gradient of a strided depthwise convolution.
    Convolving at stride 1 and dropping the extra outputs is some twenty times quicker.
    """

    def forward(self, input: Tensor) -> Tensor:
        if not (input.requires_grad and input.is_cpu and input.dtype == bfloat16):
            return super().forward(input)
        dense = functional.conv2d(
            input, self.weight, self.bias, 1, self.padding, self.dilation, self.groups
        )
        return functional.avg_pool2d(dense, 1, self.stride)
