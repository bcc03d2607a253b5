"""A timm classifier, cut down to the feature maps that a detector needs."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import timm
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_weights

from fieldlens.core.errors import InputError
from fieldlens.networks.blocks import Level, Normalise, StridedDepthwise
from fieldlens.networks.darknets import DARKNETS
from fieldlens.zoo import Architecture
from fieldlens.zoo.parts import is_registered

_PROBE_SIDE = 128


class _Call(NamedTuple):
    name: str
    module: nn.Module
    source: Tensor
    result: Tensor


class TimmBackbone(nn.Module):
    """From RGB in 0..255 to one map for each of `strides`.

    A stride that the model lacks, as most do in a vision transformer, is resampled from its
    nearest. A model that takes one size only gets the image resized to that.
    """

    def __init__(self, strides: Sequence[int], spec: Architecture, weights: Path | None) -> None:
        super().__init__()
        name, config = spec.backbone, backbone_config(spec.backbone)
        self.body: Any = timm.create_model(name)
        if not hasattr(self.body, "prune_intermediate_layers"):
            raise InputError(f"backbone {name} cannot be cut down to its feature maps")
        if weights:
            load_weights(self.body, weights, name)
        self.has_fixed_size: bool = config.fixed_input_size
        self._side = config.input_size[-1] if self.has_fixed_size else None
        self._select_maps(strides)
        self.normalise: nn.Module = Normalise(config.mean, config.std)
        calls = self._trace()
        pools = any(call.result.shape[2:].numel() == 1 for call in calls)
        has_linear = any(isinstance(layer, nn.Linear | nn.Conv1d) for layer in self.body.modules())
        self.is_global = pools or has_linear
        """Whether some block, such as squeeze-and-excitation, may look at the whole map."""
        self._freeze(calls, spec.frozen_stride)
        for module in self.body.modules():
            if type(module) is nn.Conv2d and module.groups > 1:
                if spec.frozen_depthwise:
                    module.requires_grad_(False)
                if module.stride != (1, 1):
                    module.__class__ = StridedDepthwise

    def forward(self, images: Tensor) -> list[Tensor]:
        height, width = images.shape[2:]
        images = self.normalise(images)
        if self._side:
            images = functional.interpolate(images, self._side, mode="bilinear")
        maps = self.body.forward_intermediates(
            images, indices=self._indices, stop_early=True, intermediates_only=True
        )
        return [
            maps[at]
            if is_exact
            else functional.interpolate(maps[at], (height // s, width // s), mode="bilinear")
            for (at, is_exact), (_, s) in zip(self._sources, self.levels, strict=True)
        ]

    def _select_maps(self, strides: Sequence[int]) -> None:
        """Find each stride's map, the last of the nearest stride, and drop all later layers."""
        infos = list(self.body.feature_info)

        def nearest(stride: int) -> int:
            gaps = [abs(math.log2(info["reduction"] / stride)) for info in infos]
            return min(reversed(range(len(infos))), key=gaps.__getitem__)

        taps = [nearest(stride) for stride in strides]
        self._indices = sorted(set(taps))
        self.body.prune_intermediate_layers(self._indices)
        self.levels = [Level(infos[t]["num_chs"], s) for t, s in zip(taps, strides, strict=True)]
        # Unpadded convolutions give maps of other sizes than their strides promise.
        side = self._side or _PROBE_SIDE
        with torch.no_grad():
            maps = self.body.eval().forward_intermediates(
                torch.zeros(1, 3, side, side), indices=self._indices, intermediates_only=True
            )
        places = [self._indices.index(tap) for tap in taps]
        self._sources = [
            (at, not self._side and maps[at].shape[-1] * stride == side)
            for at, stride in zip(places, strides, strict=True)
        ]

    def _freeze(self, calls: list[_Call], stride: int) -> None:
        """Fix the layers up to `stride`, folding each BatchNorm into the convolution before it."""
        made_by: dict[Tensor, nn.Module] = {}
        for name, module, source, result in calls:
            if (self._side or _PROBE_SIDE) // result.shape[-1] > stride:
                break
            module.requires_grad_(False)
            made_by[result] = module
            conv = made_by.get(source)
            if isinstance(module, nn.BatchNorm2d) and isinstance(conv, nn.Conv2d):
                mean, variance = module.get_buffer("running_mean"), module.get_buffer("running_var")
                conv.weight, conv.bias = fuse_conv_bn_weights(
                    conv.weight, conv.bias, mean, variance, module.eps, module.weight, module.bias
                )
                conv.requires_grad_(False)
                self.body.set_submodule(name, getattr(module, "act", nn.Identity()))
        stem = calls[0].module
        if isinstance(stem, nn.Conv2d) and stem.bias is not None and not stem.weight.requires_grad:
            # Spares a pass over the pixels. Only the stem's padding changes, from grey to black.
            stem.weight /= self.normalise.get_buffer("std")
            stem.bias -= (stem.weight * self.normalise.get_buffer("mean")).sum((1, 2, 3))
            self.normalise = nn.Identity()

    def _trace(self) -> list[_Call]:
        """Each convolution and BatchNorm as it runs."""
        calls = []
        hooks = [
            module.register_forward_hook(
                lambda module, inputs, output, name=name: calls.append(
                    _Call(name, module, inputs[0], output)
                )
            )
            for name, module in self.body.named_modules()
            if isinstance(module, nn.Conv2d | nn.BatchNorm2d)
        ]
        with torch.no_grad():
            self.eval()(torch.zeros(1, 3, _PROBE_SIDE, _PROBE_SIDE))
        self.train()
        for hook in hooks:
            hook.remove()
        return calls


def load_weights(backbone: nn.Module, path: Path, name: str) -> None:
    try:
        backbone.load_state_dict(load_file(path))
    except (SafetensorError, RuntimeError):
        raise InputError(f"{path}: not the safetensors weights of {name}") from None


def backbone_config(name: str) -> Any:
    """timm's record of a model: its normalisation, and where its weights are published."""
    if is_registered("backbone", name):
        raise InputError(f"{name} has no published weights; set backbone_weights")
    try:
        config = timm.models.get_pretrained_cfg(name)
    except RuntimeError:
        config = None
    if config is None:
        raise InputError(
            f"no backbone {name!r}; choose from {', '.join(DARKNETS)}, or a timm model, "
            f"or add your own with --plugin"
        )
    return config
