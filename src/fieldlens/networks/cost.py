"""What a network costs to store and to run."""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch.utils.flop_counter import FlopCounterMode

from fieldlens.networks.detector import DetectorNetwork
from fieldlens.zoo import Architecture
from fieldlens.zoo.specs import TORCHVISION_HEADS


class Cost(NamedTuple):
    parameters: int
    gflops: float
    """Twice the multiply-adds of convolutions and matrix products, for one square image."""


def measure_cost(spec: Architecture, classes: int, side: int) -> Cost:
    # Frozen layers lose their BatchNorm to folding, which published counts do not.
    spec = replace(spec, frozen_stride=0)
    # Shapes alone are enough, except for torchvision's heads, which look at values.
    device = torch.device("cpu" if spec.head in TORCHVISION_HEADS else "meta")
    with torch.random.fork_rng([]), device:
        torch.manual_seed(0)
        network = DetectorNetwork(spec, classes).eval()
        with torch.no_grad(), FlopCounterMode(display=False) as counter:
            network(torch.randint(256, (1, side, side, 3), dtype=torch.uint8))
    return Cost(sum(p.numel() for p in network.parameters()), counter.get_total_flops() / 1e9)
