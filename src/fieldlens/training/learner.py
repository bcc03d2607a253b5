"""A network, its optimisers and its moving average: everything that a step changes."""

import copy
import math
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from fieldlens.networks import DetectorNetwork
from fieldlens.networks.odconv import OdConv
from fieldlens.networks.torchvision_heads import TorchvisionHead
from fieldlens.training.batches import Targets
from fieldlens.training.hardware import Hardware
from fieldlens.training.losses import build_loss
from fieldlens.training.optimisers import build_optimisers
from fieldlens.training.schedule import Moment
from fieldlens.training.team import ALONE, Team
from fieldlens.zoo import Spec

_AVERAGE_EVERY = 4
_DECAY_RAMP_UPDATES = 2000


class _Objective(nn.Module):
    """A network with its loss, as the one call that DDP follows."""

    def __init__(self, network: DetectorNetwork, spec: Spec, hardware: Hardware) -> None:
        super().__init__()
        self.network, self._hardware, self._loss = network, hardware, build_loss(spec)

    def forward(self, images: Tensor, targets: Targets) -> dict[str, Tensor]:
        with self._hardware.autocast():
            if isinstance(self.network.head, TorchvisionHead):
                return self.network.head.losses(self.network.features(images), *targets[:3])
            prediction = self.network(images)
        assert self._loss
        return self._loss(prediction, targets)


class Learner:
    def __init__(self, network: DetectorNetwork, spec: Spec, hardware: Hardware) -> None:
        self.network, self.team = network, ALONE
        hardware.place(network)
        self.average = copy.deepcopy(network).eval()
        self.best = copy.deepcopy(self.average)
        self.hardware, self._recipe = hardware, spec.recipe
        self._losses: nn.Module = _Objective(network, spec, hardware)
        self._optimisers = build_optimisers(network, spec.recipe, hardware)
        self._trained = [p for p in network.parameters() if p.requires_grad]
        self._current, self._averaged = _floats(network), _floats(self.average)
        modules = *network.modules(), *self.average.modules()
        self._temperatures = [m.temperature for m in modules if isinstance(m, OdConv)]

    def join(self, team: Team) -> None:
        """From now on, each step learns from the batches of the whole team."""
        # A backbone may rest, and a transformer has layers after the last map that is used.
        may_idle = bool(self._recipe.frozen_share) or self.network.needs_window
        self.team, self._losses = team, team.sharing_gradients(self._losses, may_idle)

    def step(self, number: int, images: Tensor, targets: Targets, now: Moment) -> dict[str, Tensor]:
        """Learn from one batch, and give the terms of its loss."""
        if self.network.backbone.training == now.is_backbone_frozen:
            self.network.backbone.train(not now.is_backbone_frozen)
        for temperature in self._temperatures:
            temperature.fill_(now.temperature)
        losses = self._losses(self.hardware.sent_images(images), targets.to(self.hardware.device))
        total = torch.stack(list(losses.values())).sum()
        # A team's gradients are averaged, so its size restores their sum.
        (total * len(images) * self.team.size if self._recipe.nominal_batch else total).backward()
        if (number + 1) % now.batches_per_update == 0:
            self._update(now.rate)
            self._follow(number // now.batches_per_update)
        return {name: value.detach() for name, value in losses.items()}

    def is_finite(self) -> bool:
        return bool(torch.stack([tensor.sum() for tensor in self._current]).isfinite().all())

    def state(self) -> dict[str, Tensor]:
        tensors = self._modules().state_dict()
        for number, (optimiser, _) in enumerate(self._optimisers):
            for index, slots in optimiser.state_dict()["state"].items():
                tensors |= {f"optimiser.{number}.{index}.{k}": v for k, v in slots.items()}
        summed = {f"gradient.{index}": p.grad for index, p in enumerate(self._trained)}
        return tensors | {name: grad for name, grad in summed.items() if grad is not None}

    def restore(self, tensors: Mapping[str, Tensor]) -> None:
        modules = self._modules()
        modules.load_state_dict({name: tensors[name] for name in modules.state_dict()})
        for name, value in tensors.items():
            match name.split("."):
                case ["optimiser", number, index, slot]:
                    optimiser = self._optimisers[int(number)].optimiser
                    parameter = optimiser.param_groups[0]["params"][int(index)]
                    optimiser.state[parameter][slot] = _laid_out_like(parameter, value)
                case ["gradient", index]:
                    parameter = self._trained[int(index)]
                    parameter.grad = _laid_out_like(parameter, value)

    def _update(self, rate: float) -> None:
        if self._recipe.max_gradient_norm:
            nn.utils.clip_grad_norm_(self._trained, self._recipe.max_gradient_norm)
        for optimiser, pace in self._optimisers:
            optimiser.param_groups[0]["lr"] = rate * pace
            optimiser.step()
            optimiser.zero_grad()

    def _follow(self, update: int) -> None:
        """Move the average towards the weights."""
        recipe = self._recipe
        if not recipe.average_share:
            weight = 1 - recipe.average_decay * (1 - math.exp(-(update + 1) / _DECAY_RAMP_UPDATES))
        elif update % _AVERAGE_EVERY == 0:
            weight = min(1.0, _AVERAGE_EVERY / (recipe.average_share * (update + 1)))
        else:
            return
        torch._foreach_lerp_(self._averaged, self._current, weight)

    def _modules(self) -> nn.Module:
        return nn.ModuleDict({"network": self.network, "average": self.average, "best": self.best})


def _floats(network: nn.Module) -> list[Tensor]:
    return [tensor for tensor in network.state_dict().values() if tensor.is_floating_point()]


def _laid_out_like(parameter: Tensor, value: Tensor) -> Tensor:
    """Files are row-major, and fused steps need the parameter's own memory layout."""
    blank = torch.empty_like(parameter) if value.ndim else parameter.new_empty(())
    return blank.detach().copy_(value)
