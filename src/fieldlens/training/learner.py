"""A network, its optimisers and its moving average: everything that a step changes."""

import copy
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from fieldlens.training.assigner import TaskAlignedAssigner
from fieldlens.training.batches import Targets
from fieldlens.training.hardware import Hardware
from fieldlens.training.loss import DetectionLoss
from fieldlens.training.optimisers import build_optimisers
from fieldlens.zoo import Recipe

_MAX_GRADIENT_NORM = 10.0
_AVERAGE_EVERY = 4
_AVERAGED_SHARE = 0.1
"""The moving average remembers about this share of the steps so far, whatever the budget."""


class Learner:
    def __init__(self, network: nn.Module, recipe: Recipe, hardware: Hardware) -> None:
        self.network = network.to(hardware.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.average = copy.deepcopy(self.network).eval()
        self.best = copy.deepcopy(self.average)
        self.hardware = hardware
        self._loss = DetectionLoss(TaskAlignedAssigner(), recipe.box_weight, recipe.side_weight)
        self._optimisers = build_optimisers(self.network, recipe, hardware)
        self._trained = [p for p in self.network.parameters() if p.requires_grad]
        self._current, self._averaged = _floats(self.network), _floats(self.average)

    def step(self, number: int, images: Tensor, targets: Targets, rate: float) -> dict[str, Tensor]:
        """Learn from one batch, and give the terms of its loss."""
        with self.hardware.autocast():
            prediction = self.network(images.to(self.hardware.device))
        losses = self._loss(prediction, targets.to(self.hardware.device))
        torch.stack(list(losses.values())).sum().backward()
        nn.utils.clip_grad_norm_(self._trained, _MAX_GRADIENT_NORM)
        for optimiser in self._optimisers:
            optimiser.param_groups[0]["lr"] = rate
            optimiser.step()
            optimiser.zero_grad()
        if number % _AVERAGE_EVERY == 0:
            weight = min(1.0, _AVERAGE_EVERY / (_AVERAGED_SHARE * (number + 1)))
            torch._foreach_lerp_(self._averaged, self._current, weight)
        return {name: value.detach() for name, value in losses.items()}

    def is_finite(self) -> bool:
        return bool(torch.stack([tensor.isfinite().all() for tensor in self._current]).all())

    def state(self) -> dict[str, Tensor]:
        tensors = self._modules().state_dict()
        for number, optimiser in enumerate(self._optimisers):
            for index, slots in optimiser.state_dict()["state"].items():
                tensors |= {f"optimiser.{number}.{index}.{k}": v for k, v in slots.items()}
        return tensors

    def restore(self, tensors: Mapping[str, Tensor]) -> None:
        modules = self._modules()
        modules.load_state_dict({name: tensors[name] for name in modules.state_dict()})
        for name, value in tensors.items():
            if name.startswith("optimiser."):
                _, number, index, slot = name.split(".")
                optimiser = self._optimisers[int(number)]
                parameter = optimiser.param_groups[0]["params"][int(index)]
                # Files are row-major, and fused steps need the parameter's own memory layout.
                blank = torch.empty_like(parameter) if value.ndim else parameter.new_empty(())
                optimiser.state[parameter][slot] = blank.detach().copy_(value)

    def _modules(self) -> nn.Module:
        return nn.ModuleDict({"network": self.network, "average": self.average, "best": self.best})


def _floats(network: nn.Module) -> list[Tensor]:
    return [tensor for tensor in network.state_dict().values() if tensor.is_floating_point()]
