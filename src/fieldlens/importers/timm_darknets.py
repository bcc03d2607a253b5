"""timm's ImageNet weights for Darknet53 and CSPDarknet53, whose layers we build ourselves."""

from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from fieldlens.core.errors import InputError
from fieldlens.importers.imported import renamed
from fieldlens.networks.blocks import Normalise
from fieldlens.networks.darknets import DARKNET_UNITS
from fieldlens.networks.timm_backbone import backbone_config


def read_timm_darknet(path: Path, backbone: str) -> dict[str, Tensor]:
    """The tensors, under their names within our backbone."""
    try:
        theirs = load_file(path)
    except SafetensorError:
        theirs = {}
    is_csp = "stages.0.conv_exp.conv.weight" in theirs
    kind = "cspdarknet53" if is_csp else "darknet53"
    if backbone != kind or "stages.4.blocks.3.conv2.conv.weight" not in theirs:
        raise InputError(f"{path}: not the safetensors weights of timm's {backbone}")
    chain = "block.units" if is_csp else "block"
    tensors = renamed(
        theirs,
        [
            (r"^stem\.conv1", "stages.P1.stem"),
            *(
                (rf"^stages\.{n}\.conv_transition_b", f"stages.{n}.{chain}.{units}")
                for n, units in enumerate(DARKNET_UNITS.values())
            ),
            *((rf"^stages\.{n}\.", f"stages.P{n + 1}.") for n in range(len(DARKNET_UNITS))),
            (r"blocks\.(\d+)\.conv1", rf"{chain}.\1.0"),
            (r"blocks\.(\d+)\.conv2", rf"{chain}.\1.1"),
            ("conv_down", "down"),
            ("conv_transition", "block.close"),
            (r"\.conv\.", ".0."),
            (r"\.bn\.", ".1."),
        ],
    )
    # timm makes the bypass and the main path in one convolution, and keeps the bypass first.
    for name, tensor in list(tensors.items()):
        if ".conv_exp." in name and tensor.ndim:
            for path_name, half in zip(("bypass", "main"), tensor.chunk(2), strict=True):
                tensors[name.replace("conv_exp", f"block.{path_name}")] = half
        elif name.endswith("close.0.weight"):
            tensors[name] = tensor.roll(tensor.shape[1] // 2, 1)
    config = backbone_config(backbone)
    return tensors | Normalise(config.mean, config.std).state_dict(prefix="normalise.")
