"""The processes that `torchrun` starts for one training.

The first leads: it alone reads and writes the run, validates and keeps the clock. So the others
need the images at the same paths, and no folder in common.
"""

import atexit
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel

from fieldlens.core.errors import TrainingError


@dataclass(frozen=True)
class Team:
    """By default, one process alone."""

    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def from_leader(self, value: Any = None) -> Any:
        """Every process waits here, and gets the leader's `value`."""
        box = [value]
        if self.size > 1:
            try:
                distributed.broadcast_object_list(box, device=torch.device("cpu"))
            except RuntimeError as error:
                raise TrainingError("another process has stopped; its message says why") from error
        return box[0]

    def leaders_numbers(self, numbers: Sequence[float]) -> Sequence[float]:
        """As `from_leader`, cheap enough for every step."""
        if self.size == 1:
            return numbers
        distributed.broadcast(shared := torch.tensor(numbers, dtype=torch.float64), 0)
        return shared.tolist()

    def sharing_gradients(self, module: nn.Module, may_idle: bool) -> nn.Module:
        """`may_idle` if a step may leave some parameters unused, which takes a search."""
        return DistributedDataParallel(module, find_unused_parameters=may_idle)


ALONE = Team()


def launched_team() -> Team:
    if not distributed.is_available() or not distributed.is_torchelastic_launched():
        return ALONE
    return Team(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))


def join(team: Team, device: torch.device) -> None:
    """For the life of the process, since a group that is left cannot safely be formed again."""
    if team.size == 1 or distributed.is_initialized():
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
    # The clock goes by Gloo, so that reading it never makes a GPU wait.
    distributed.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
    atexit.register(distributed.destroy_process_group)


def own_device(team: Team, device: str | None) -> str | None:
    """Each process of a machine takes its own card."""
    if team.size > 1 and device in (None, "cuda") and torch.cuda.is_available():
        return f"cuda:{os.environ['LOCAL_RANK']}"
    return device
