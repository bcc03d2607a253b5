"""Data-parallel training (DDP), over the processes that `torchrun` starts.

Rank 0 alone reads and writes the run, validates and keeps the clock. So the other processes
need the images at the same paths, and no folder in common.
"""

import atexit
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import distributed

from fieldlens.core.errors import TrainingError


@dataclass(frozen=True)
class ProcessGroup:
    rank: int = 0
    size: int = 1

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def broadcast(self, value: Any = None) -> Any:
        """Every process waits here, and gets rank 0's `value`."""
        box = [value]
        if self.size > 1:
            try:
                distributed.broadcast_object_list(box, device=torch.device("cpu"))
            except RuntimeError as error:
                raise TrainingError("another process has stopped; its message says why") from error
        return box[0]

    def broadcast_numbers(self, numbers: Sequence[float]) -> Sequence[float]:
        """As `broadcast`, cheap enough for every step."""
        if self.size == 1:
            return numbers
        shared = torch.tensor(numbers, dtype=torch.float64)
        distributed.broadcast(shared, 0)
        return shared.tolist()


SINGLE_PROCESS = ProcessGroup()


def launched_group() -> ProcessGroup:
    if not distributed.is_available() or not distributed.is_torchelastic_launched():
        return SINGLE_PROCESS
    return ProcessGroup(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))


def init_group(group: ProcessGroup, device: torch.device) -> None:
    """For the life of the process, since a group that is left cannot safely be formed again."""
    if group.size == 1 or distributed.is_initialized():
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
    # The clock goes by Gloo, so that reading it never makes a GPU wait.
    distributed.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
    atexit.register(distributed.destroy_process_group)


def local_device(group: ProcessGroup, device: str | None) -> str | None:
    """Each process of a machine takes its own GPU."""
    if group.size > 1 and device in (None, "cuda") and torch.cuda.is_available():
        return f"cuda:{os.environ['LOCAL_RANK']}"
    return device
