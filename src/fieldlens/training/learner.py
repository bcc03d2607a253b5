"""A network, its optimisers and its moving average (EMA): everything that a step changes."""

import copy
from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from fieldlens.networks import DetectorNetwork
from fieldlens.networks.odconv import OdConv
from fieldlens.networks.torchvision_heads import TorchvisionHead
from fieldlens.training.batches import Targets
from fieldlens.training.distributed import SINGLE_PROCESS, ProcessGroup
from fieldlens.training.hardware import Hardware
from fieldlens.training.losses import Loss, build_loss
from fieldlens.training.optimisers import build_optimisers
from fieldlens.training.schedule import ScheduleState
from fieldlens.zoo import Spec


class _Objective(nn.Module):
    """A network with its loss, as the one call that DDP follows."""

    def __init__(self, network: DetectorNetwork, loss: Loss | None, hardware: Hardware) -> None:
        super().__init__()
        self.network, self._hardware, self._loss = network, hardware, loss

    def forward(self, images: Tensor, targets: Targets) -> dict[str, Tensor]:
        with self._hardware.autocast():
            if isinstance(self.network.head, TorchvisionHead):
                return self.network.head.losses(self.network.features(images), *targets[:3])
            prediction = self.network(images)
        assert self._loss
        return self._loss(prediction, targets)


class Learner:
    def __init__(self, network: DetectorNetwork, spec: Spec, hardware: Hardware) -> None:
        self.network, self.group = network, SINGLE_PROCESS
        hardware.place(network)
        self.average = copy.deepcopy(network).eval()
        self.best = copy.deepcopy(self.average)
        self.hardware, self._spec = hardware, spec.optimiser
        self._losses: nn.Module = _Objective(network, build_loss(spec), hardware)
        self._optimisers = build_optimisers(network, spec.optimiser, hardware)
        self._trained = [p for p in network.parameters() if p.requires_grad]
        self._current, self._averaged = _floats(network), _floats(self.average)
        modules = *network.modules(), *self.average.modules()
        self._temperatures = [m.temperature for m in modules if isinstance(m, OdConv)]
        # A backbone may be frozen, and a transformer has layers after the last map that is used.
        self._may_leave_unused = spec.schedule.frozen_share > 0 or network.needs_window

    def distribute(self, group: ProcessGroup) -> None:
        """From now on, each step learns from the batches of the whole group."""
        self.group = group
        self._losses = DistributedDataParallel(
            self._losses, find_unused_parameters=self._may_leave_unused
        )

    def step(
        self, number: int, images: Tensor, targets: Targets, state: ScheduleState
    ) -> dict[str, Tensor]:
        """Learn from one batch, and give the terms of its loss."""
        trains_backbone = not state.is_backbone_frozen
        if self.network.backbone.training != trains_backbone:
            self.network.backbone.train(trains_backbone)
        for temperature in self._temperatures:
            temperature.fill_(state.temperature)
        images, targets = self.hardware.images_to_device(images), targets.to(self.hardware.device)
        losses = self._losses(images, targets)
        total = torch.stack(list(losses.values())).sum()
        if self._spec.nominal_batch:  # DDP averages gradients, so the group's size restores the sum
            total = total * len(images) * self.group.size
        total.backward()
        if (number + 1) % state.batches_per_update == 0:
            self._update(state.rate)
            if state.ema_weight:
                torch._foreach_lerp_(self._averaged, self._current, state.ema_weight)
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
        if self._spec.max_gradient_norm:
            nn.utils.clip_grad_norm_(self._trained, self._spec.max_gradient_norm)
        for optimiser, rate_factor in self._optimisers:
            optimiser.param_groups[0]["lr"] = rate * rate_factor
            optimiser.step()
            optimiser.zero_grad()

    def _modules(self) -> nn.Module:
        return nn.ModuleDict({"network": self.network, "average": self.average, "best": self.best})


def _floats(network: nn.Module) -> list[Tensor]:
    return [tensor for tensor in network.state_dict().values() if tensor.is_floating_point()]


def _laid_out_like(parameter: Tensor, value: Tensor) -> Tensor:
    """Files are row-major, and fused steps need the parameter's own memory layout."""
    blank = torch.empty_like(parameter) if value.ndim else parameter.new_empty(())
    return blank.detach().copy_(value)
