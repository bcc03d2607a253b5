"""The device to train on, and how to get the most from it."""

import ctypes
import logging
import platform
import shutil
from dataclasses import dataclass

import torch

from fieldlens.core.errors import InputError
from fieldlens.core.parallel import usable_cores

log = logging.getLogger(__name__)

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    dtype: torch.dtype
    """What convolutions compute in."""

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, self.dtype == torch.bfloat16)

    @property
    def loader_threads(self) -> int:
        """On a small CPU, a thread that prepares batches only stalls those that train."""
        cores = usable_cores()
        return min(8, cores) if self.device.type != "cpu" else int(cores > torch.get_num_threads())

    def __str__(self) -> str:
        return f"{self.device} in {str(self.dtype).removeprefix('torch.')}"


def sent(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """A copy from ordinary memory would wait for all that a card has queued."""
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def choose_hardware(device: str | None) -> Hardware:
    present = ["cuda", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    present = present if torch.cuda.is_available() else []
    present += ["mps", "cpu"] if torch.backends.mps.is_available() else ["cpu"]
    if device != "cpu" and not torch.cuda.is_available() and shutil.which("nvidia-smi"):
        cause = "cannot reach its driver" if torch.version.cuda else "is a CPU build"
        log.warning(
            "your NVIDIA card is idle because torch %s %s; install the build for your card "
            "as https://pytorch.org/get-started/locally/ shows",
            torch.__version__,
            cause,
        )
    if device is not None and device not in present:
        raise InputError(f"device {device!r} is not available; choose from {', '.join(present)}")
    chosen = torch.device(device or present[0])
    _keep_freed_memory()
    return Hardware(chosen, torch.bfloat16 if _has_bfloat16(chosen) else torch.float32)


def _has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware has it: emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def _keep_freed_memory() -> None:
    """Stop glibc returning each step's tensors to the kernel, only to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2047 << 20)
