"""`models`: every detector, with what it costs.

Building the networks takes torch and many seconds, so scripts/record_costs.py records the costs.
Each is a polynomial in the number of classes, by ranges: YOLOv8's head widens with the classes
over one range only.
"""

from pathlib import Path
from typing import NamedTuple

import msgspec

from fieldlens.core.errors import InputError

COSTS_FILE = Path(__file__).with_name("costs.json")
MAX_CLASSES = 10_000


class Listing(NamedTuple):
    name: str
    parameters: int
    gflops: float
    size: int
    """The side of the input that `gflops` is for: the recipe's own, if it has one."""


class RecordedCost(msgspec.Struct):
    """Over one range of class counts. Coefficients start with the constant."""

    model: str
    size: int
    min_classes: int
    max_classes: int
    parameters: list[int]
    flops: list[int]


def recorded_costs() -> list[RecordedCost]:
    return msgspec.json.decode(COSTS_FILE.read_bytes(), type=list[RecordedCost])


def list_models(classes: int = 80) -> list[Listing]:
    """Published counts are mostly for COCO's 80 classes."""
    if not 1 <= classes <= MAX_CLASSES:
        raise InputError(f"classes must be from 1 to {MAX_CLASSES}, not {classes}")
    listings = []
    for cost in recorded_costs():
        if cost.min_classes <= classes <= cost.max_classes:
            parameters, flops = evaluate(cost.parameters, classes), evaluate(cost.flops, classes)
            listings.append(Listing(cost.model, parameters, round(flops / 1e9, 2), cost.size))
    return listings


def evaluate(coefficients: list[int], classes: int) -> int:
    return sum(coefficient * classes**power for power, coefficient in enumerate(coefficients))
