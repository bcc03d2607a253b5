"""The device to train on, and how to get the most from it."""

import ctypes
import logging
import platform
import re
import shutil
from dataclasses import dataclass

import torch

from fieldlens.core.errors import InputError
from fieldlens.core.parallel import usable_cores

log = logging.getLogger(__name__)

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_INSTALL_ADVICE = "install the build for your GPU as https://pytorch.org/get-started/locally/ shows"


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    dtype: torch.dtype
    """What convolutions compute in."""

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, self.dtype == torch.bfloat16)

    @property
    def memory_format(self) -> torch.memory_format:
        """Channels-last is faster, but on MPS its BatchNorm gradients are wrong in torch 2.11."""
        return torch.contiguous_format if self.device.type == "mps" else torch.channels_last

    def place(self, network: torch.nn.Module) -> None:
        network.to(self.device, memory_format=self.memory_format)  # type: ignore[call-overload]
        if self.memory_format != torch.channels_last:  # attention blocks still give such maps
            for module in network.modules():
                if isinstance(module, torch.nn.BatchNorm2d):
                    module.register_forward_pre_hook(lambda _, maps: maps[0].contiguous())

    def images_to_device(self, images: torch.Tensor) -> torch.Tensor:
        """`uint8[B, H, W, 3]` on the device. Every map takes its memory format from them."""
        planes = images.permute(0, 3, 1, 2).contiguous(memory_format=self.memory_format)
        return to_device(planes, self.device).permute(0, 2, 3, 1)

    @property
    def loader_threads(self) -> int:
        """On a small CPU, a thread that prepares batches only stalls those that train."""
        cores = usable_cores()
        if self.device.type != "cpu":
            return min(8, cores)
        return 1 if cores > torch.get_num_threads() else 0

    def __str__(self) -> str:
        return f"{self.device} in {str(self.dtype).removeprefix('torch.')}"


def to_device(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """A copy from ordinary memory would wait for all that a GPU has queued."""
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def choose_hardware(device: str | None) -> Hardware:
    """By default the first GPU that torch can use, else MPS, else the CPU."""
    chosen = torch.device("cpu" if device == "cpu" else _choose_device(device))
    _keep_freed_memory()
    return Hardware(chosen, torch.bfloat16 if _has_bfloat16(chosen) else torch.float32)


def _choose_device(asked: str | None) -> str:
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    faults = {f"cuda:{index}": _missing_kernels(index) for index in range(count)}
    gpus = [gpu for gpu, fault in faults.items() if not fault]
    present = ["cuda", *gpus] if gpus else []
    if torch.backends.mps.is_available():
        present.append("mps")
    present.append("cpu")
    if not count and shutil.which("nvidia-smi"):
        cause = "cannot reach its driver" if torch.version.cuda else "is a CPU build"
        faults["cuda:0"] = f"your NVIDIA GPU is idle because torch {torch.__version__} {cause}"

    if asked is not None and asked not in present:
        if fault := faults.get("cuda:0" if asked == "cuda" else asked):
            raise InputError(f"device {asked!r} is not available: {fault}; {_INSTALL_ADVICE}")
        raise InputError(f"device {asked!r} is not available; choose from {', '.join(present)}")
    if asked is None:
        for fault in filter(None, faults.values()):
            log.warning("%s; %s", fault, _INSTALL_ADVICE)
    chosen = asked or present[0]
    return gpus[0] if chosen == "cuda" and "cuda:0" not in gpus else chosen


def _missing_kernels(index: int) -> str | None:
    """Why this build of torch cannot run on a GPU, which it would say only at the first step.

    Machine code (`sm_`) runs on later GPUs of its own generation, and PTX (`compute_`) on all
    later GPUs. ROCm's builds list neither.
    """
    capability = torch.cuda.get_device_capability(index)
    builds = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    if not builds:
        return None
    for kind, major, minor in builds:
        is_new_enough = capability >= (int(major), int(minor))
        if is_new_enough and (kind == "compute" or int(major) == capability[0]):
            return None
    return (
        f"torch {torch.__version__} has no kernels for cuda:{index}, "
        f"a GPU of compute capability {capability[0]}.{capability[1]}"
    )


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
