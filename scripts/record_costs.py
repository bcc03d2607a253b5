"""Measure every model for `fieldlens models`. Run it when a model is added or changed."""

import json
from dataclasses import replace

import msgspec

from fieldlens.networks.cost import measure_cost
from fieldlens.networks.heads import MAX_CLASS_WIDTH
from fieldlens.zoo import MODELS, Architecture
from fieldlens.zoo.catalogue import COSTS_FILE, MAX_CLASSES, RecordedCost

USUAL_SIZE = 640


def class_ranges(architecture: Architecture) -> list[tuple[int, int]]:
    """Those over which the costs are one polynomial, of degree two at most."""
    finest_width = architecture.channels(architecture.head_strides[0])
    if architecture.head != "split" or finest_width >= MAX_CLASS_WIDTH:
        return [(1, MAX_CLASSES)]
    return [
        (1, finest_width),
        (finest_width + 1, MAX_CLASS_WIDTH),
        (MAX_CLASS_WIDTH + 1, MAX_CLASSES),
    ]


def quadratic_through(start: int, values: list[int]) -> list[int]:
    """The coefficients, from the values at `start` and the next two whole numbers."""
    first, second, third = values
    square = (third - 2 * second + first) // 2
    linear = second - first - square * (2 * start + 1)
    return [first - linear * start - square * start**2, linear, square]


def main() -> None:
    lines = []
    for name, spec in MODELS.items():
        size = spec.sampling.size or USUAL_SIZE
        levels = spec.architecture.head_levels or ("P3",)
        architecture = replace(spec.architecture, head_levels=levels)
        for low, high in class_ranges(architecture):
            costs = [measure_cost(architecture, classes, size) for classes in range(low, low + 3)]
            parameters = quadratic_through(low, [cost.parameters for cost in costs])
            flops = quadratic_through(low, [round(cost.gflops * 1e9) for cost in costs])
            recorded = RecordedCost(name, size, low, high, parameters, flops)
            lines.append(json.dumps(msgspec.to_builtins(recorded)))
    COSTS_FILE.write_text("[\n" + ",\n".join(lines) + "\n]\n")


if __name__ == "__main__":
    main()
