"""Omni-dimensional dynamic convolution (Li, Zhou and Yao, ICLR 2022)."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional

from fieldlens.networks.attention import global_average_pool

_SIDE = 3
_MIN_HIDDEN = 16


class OdConv(nn.Module):
    """A 3x3 convolution whose kernel is mixed and gated afresh for each image."""

    temperature: Tensor

    def __init__(self, inputs: int, outputs: int, stride: int, kernels: int) -> None:
        super().__init__()
        self.inputs, self.outputs, self.stride = inputs, outputs, stride
        hidden = max(inputs // 16, _MIN_HIDDEN)
        self.squeeze = nn.Linear(inputs, hidden, bias=False)
        self.norm = nn.BatchNorm1d(hidden)
        # Inputs, outputs and positions; then kernels, unless there is no choice among them.
        self.gate_sizes = [inputs, outputs, _SIDE**2, kernels if kernels > 1 else 0]
        self.gates = nn.Linear(hidden, sum(self.gate_sizes))
        self.kernels = nn.Parameter(torch.empty(kernels, outputs * inputs * _SIDE**2))
        self.register_buffer("temperature", torch.tensor(1.0))
        nn.init.normal_(self.kernels, std=(2 / (outputs * _SIDE**2)) ** 0.5)
        nn.init.zeros_(self.gates.bias)
        for weight in (self.squeeze.weight, *self.gates.weight.detach().split(self.gate_sizes)):
            nn.init.normal_(weight, std=(2 / max(1, len(weight))) ** 0.5)

    def forward(self, features: Tensor) -> Tensor:
        batch = len(features)
        # One image has no variance of its own, so it borrows the running statistics.
        self.norm.train(self.training and batch > 1)
        summary = self.norm(self.squeeze(global_average_pool(features).flatten(1))).relu()
        logits = self.gates(summary) / self.temperature
        *gates, choice = logits.split(self.gate_sizes, 1)
        inputs, outputs, positions = (gate.sigmoid() for gate in gates)
        mixed = choice.softmax(1) @ self.kernels if self.gate_sizes[-1] else self.kernels
        kernel = mixed.view(-1, self.outputs, self.inputs, _SIDE**2) * positions[:, None, None]
        kernel = kernel * outputs[:, :, None, None] * inputs[:, None, :, None]
        # Each image is a group of its own.
        result = functional.conv2d(
            features.reshape(1, batch * self.inputs, *features.shape[2:]),
            kernel.reshape(batch * self.outputs, self.inputs, _SIDE, _SIDE),
            stride=self.stride,
            padding=_SIDE // 2,
            groups=batch,
        )
        result = result.reshape(batch, self.outputs, *result.shape[2:])
        return result.contiguous(memory_format=torch.channels_last) if self.training else result

    @torch.no_grad()
    def graft(self, replaced: Mapping[str, Tensor]) -> None:
        """Start as the plain convolution did. Three gates at a half each take an eighth."""
        plain = replaced.get("weight")
        if plain is not None and plain.numel() == self.kernels.shape[1]:
            self.gates.weight.zero_()
            # A trace of the random start lets the kernels grow apart.
            self.kernels.mul_(1e-3).add_(8 * plain.flatten())
