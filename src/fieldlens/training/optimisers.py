"""Muon, SGD, Adam and AdamW, each over its share of a network's parameters."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from fieldlens.networks import DetectorNetwork
from fieldlens.training.hardware import Hardware
from fieldlens.zoo.specs import OptimiserSpec

_NEWTON_SCHULZ = 3.4445, -4.775, 2.0315
_MIN_MUON_CHANNELS = 16


class Scaled(NamedTuple):
    """An optimiser with one group of parameters, and its share of the learning rate."""

    optimiser: torch.optim.Optimizer
    rate_factor: float = 1.0


class Muon(torch.optim.Optimizer):
    """Momentum whose update is made nearly orthogonal (Jordan et al., 2024).

    Unlike `torch.optim.Muon` it takes convolutions, and does those of one shape together.
    Updates are scaled to AdamW's usual size, so that both share a learning rate.
    """

    def __init__(self, weights: Iterable[Tensor], weight_decay: float, dtype: torch.dtype) -> None:
        super().__init__(weights, {"lr": 0.0, "weight_decay": weight_decay, "momentum": 0.95})
        self._dtype = dtype

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        by_shape = defaultdict(list)
        for weight in (weight for weight in group["params"] if weight.grad is not None):
            state = self.state[weight]
            if not state:
                state["velocity"] = torch.zeros_like(weight)
            state["velocity"].lerp_(weight.grad, 1 - group["momentum"])
            update = _as_wide_matrix(weight.grad.lerp(state["velocity"], group["momentum"]))
            by_shape[update.shape].append((weight, update))
        for (_, columns), pairs in by_shape.items():
            updates = orthogonalise(torch.stack([update for _, update in pairs]), self._dtype)
            for (weight, _), update in zip(pairs, updates, strict=True):
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                _as_wide_matrix(weight).add_(update, alpha=-group["lr"] * 0.2 * columns**0.5)


def orthogonalise(matrices: Tensor, dtype: torch.dtype) -> Tensor:
    """Push the singular values of each of `[B, rows, columns]` towards 1."""
    a, b, c = _NEWTON_SCHULZ
    x = (matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)).to(dtype)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


def build_optimisers(
    network: DetectorNetwork, spec: OptimiserSpec, hardware: Hardware
) -> list[Scaled]:
    if spec.kind == "muon":
        return _muon_and_adamw(network, spec, hardware)
    trained = [p for p in network.parameters() if p.requires_grad]
    # Biases, BatchNorm and fusion weights do not decay.
    weights, others = [p for p in trained if p.ndim > 1], [p for p in trained if p.ndim <= 1]
    build = partial(_sgd_or_adam, decay=spec.weight_decay, spec=spec)
    return [*_by_rate(weights, network, spec, build), Scaled(_sgd_or_adam(others, 0, spec))]


def _by_rate(
    weights: Sequence[Tensor],
    network: DetectorNetwork,
    spec: OptimiserSpec,
    build: Callable[[list[Tensor]], torch.optim.Optimizer],
) -> list[Scaled]:
    """One optimiser, or two where the backbone has a rate of its own."""
    backbone, by_factor = set(network.backbone.parameters()), defaultdict(list)
    for weight in weights:
        by_factor[spec.backbone_rate if weight in backbone else 1.0].append(weight)
    return [Scaled(build(some), rate_factor) for rate_factor, some in by_factor.items()]


def _sgd_or_adam(
    group: Sequence[Tensor], decay: float, spec: OptimiserSpec
) -> torch.optim.Optimizer:
    common: dict[str, Any] = {"weight_decay": decay, "fused": True}
    if spec.kind == "sgd":
        nesterov = spec.nesterov and spec.momentum > 0
        sgd = torch.optim.SGD(group, momentum=spec.momentum, nesterov=nesterov, **common)
        # A fused step wants momentum for all or for none, and a frozen backbone joins late.
        sgd.state.update({p: {"momentum_buffer": torch.zeros_like(p)} for p in group})
        return sgd
    adam = torch.optim.AdamW if spec.kind == "adamw" else torch.optim.Adam
    return adam(group, betas=(spec.momentum, 0.999), **common)


def _muon_and_adamw(
    network: DetectorNetwork, spec: OptimiserSpec, hardware: Hardware
) -> list[Scaled]:
    """Muon for the hidden convolutions, AdamW for the rest."""
    hidden = {
        module.weight: None
        for module in network.modules()
        # A convolution with a bias has no BatchNorm after it, so its scale matters.
        if isinstance(module, nn.Conv2d) and module.bias is None and module.weight.requires_grad
        if min(module.weight.shape[:2]) >= _MIN_MUON_CHANNELS
    }
    rest = [p for p in network.parameters() if p.requires_grad and p not in hidden]
    betas = spec.momentum, 0.99
    adam = torch.optim.AdamW(rest, betas=betas, weight_decay=spec.weight_decay, fused=True)
    muon = partial(Muon, weight_decay=spec.weight_decay, dtype=hardware.dtype)
    return [Scaled(adam), *_by_rate(list(hidden), network, spec, muon)]


def _as_wide_matrix(weight: Tensor) -> Tensor:
    """A view of a convolution weight in either memory format, with no more rows than columns."""
    in_memory_order = weight if weight.is_contiguous() else weight.permute(0, 2, 3, 1)
    matrix = in_memory_order.view(len(weight), -1)
    return matrix.T if matrix.shape[0] > matrix.shape[1] else matrix
