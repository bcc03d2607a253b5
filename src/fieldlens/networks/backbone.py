"""A timm classifier, cut down to the feature maps that a detector needs."""

from pathlib import Path
from typing import Any

import timm
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from fieldlens.core.errors import InputError
from fieldlens.networks.blocks import Level, Normalise, StridedDepthwise
from fieldlens.zoo import Architecture

FINEST_STRIDE = 8

_PROBE_SIDE = 64


class TimmBackbone(nn.Module):
    """From RGB in 0..255 to one map for each of `levels`, finest first."""

    def __init__(self, architecture: Architecture, weights: Path | None = None) -> None:
        super().__init__()
        name = architecture.backbone
        config = backbone_config(name)
        self.body: Any = timm.create_model(name)
        if not hasattr(self.body, "prune_intermediate_layers"):
            raise InputError(f"backbone {name} cannot be cut down to its feature maps")
        if weights:
            try:
                self.body.load_state_dict(load_file(weights))
            except (SafetensorError, RuntimeError):
                raise InputError(f"{weights}: not the safetensors weights of {name}") from None
        taps = {
            index: Level(info["num_chs"], info["reduction"])
            for index, info in enumerate(self.body.feature_info)
            if FINEST_STRIDE <= info["reduction"] <= architecture.depth_stride
        }
        self._indices, self.levels = list(taps), list(taps.values())
        self.body.prune_intermediate_layers(self._indices)
        self.normalise: nn.Module = Normalise(config.mean, config.std)
        self._freeze(architecture.frozen_stride)
        for module in self.body.modules():
            if type(module) is nn.Conv2d and module.groups > 1:
                if architecture.frozen_depthwise:
                    module.requires_grad_(False)
                if module.stride != (1, 1):
                    module.__class__ = StridedDepthwise

    def forward(self, images: Tensor) -> list[Tensor]:
        return self.body.forward_intermediates(
            self.normalise(images), indices=self._indices, stop_early=True, intermediates_only=True
        )

    def _freeze(self, stride: int) -> None:
        """Fix the layers up to `stride`, folding each BatchNorm into the convolution before it."""
        made_by: dict[Tensor, nn.Module] = {}
        calls = self._trace()
        for name, module, source, result in calls:
            if _PROBE_SIDE // result.shape[-1] > stride:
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
        stem = calls[0][1]
        if isinstance(stem, nn.Conv2d) and stem.bias is not None and not stem.weight.requires_grad:
            # Spares a pass over the pixels. Only the stem's padding changes, from grey to black.
            stem.weight /= self.normalise.get_buffer("std")
            stem.bias -= (stem.weight * self.normalise.get_buffer("mean")).sum((1, 2, 3))
            self.normalise = nn.Identity()

    def _trace(self) -> list[tuple[str, nn.Module, Tensor, Tensor]]:
        """Each convolution and BatchNorm as it runs: its name, itself, its input and output."""
        calls = []
        hooks = [
            module.register_forward_hook(
                lambda module, inputs, output, name=name: calls.append(
                    (name, module, inputs[0], output)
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


def backbone_config(name: str) -> Any:
    """timm's record of a model: its normalisation, and where its weights are published."""
    try:
        config = timm.models.get_pretrained_cfg(name)
    except RuntimeError:
        config = None
    if config is None:
        raise InputError(f"timm has no backbone called {name!r}")
    return config
