"""`models`: every detector, with what it costs."""

from dataclasses import replace
from typing import NamedTuple

from fieldlens.core.errors import InputError
from fieldlens.networks.cost import measure_cost
from fieldlens.zoo import MODELS

_USUAL_SIDE = 640


class Listing(NamedTuple):
    name: str
    parameters: int
    gflops: float
    size: int
    """The side of the input that `gflops` is for: the recipe's own, if it has one."""


def list_models(classes: int = 80) -> list[Listing]:
    """Published counts are mostly for COCO's 80 classes."""
    if not 1 <= classes <= 10_000:
        raise InputError(f"classes must be from 1 to 10000, not {classes}")
    listings = []
    for name, spec in MODELS.items():
        side, levels = spec.recipe.size or _USUAL_SIDE, spec.architecture.head_levels or ("P3",)
        cost = measure_cost(replace(spec.architecture, head_levels=levels), classes, side)
        listings.append(Listing(name, cost.parameters, round(cost.gflops, 2), side))
    return listings
