"""What changes from step to step as a budget is spent."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from fieldlens.zoo import Recipe

COOL_DOWN_SHARE = 0.15
"""An early stop still anneals, over this much of the budget: that is where accuracy peaks."""

_FULL_RATE_SHARE = 0.3
_LONGEST_START = 0.2
"""No warm-up takes more than this share of a budget that is shorter than the recipe's."""
_HOTTEST, _COOLING_EPOCHS = 30, 10


class Moment(NamedTuple):
    rate: float
    batches_per_update: int = 1
    temperature: float = 1.0
    """ODConv's."""
    is_backbone_frozen: bool = False


@dataclass(frozen=True)
class Schedule:
    recipe: Recipe
    steps_per_epoch: int

    @property
    def total_steps(self) -> int:
        """0 for a budget of minutes."""
        return self.recipe.steps or (self.recipe.epochs or 0) * self.steps_per_epoch

    def at(self, step: int, spent: float, ends_at: float = 1.0) -> Moment:
        """`spent` is the share of the budget that is used, and `ends_at` where training stops."""
        recipe = self.recipe

        def ramp(steps: float) -> float:
            return min(1.0, max((step + 1) / steps, spent / _LONGEST_START))

        warmth = ramp(max(recipe.warm_up_steps, recipe.warm_up_epochs * self.steps_per_epoch))
        factor = warmth * self._annealing(spent)
        if ends_at < 1:
            factor = min(factor, max(0.0, ends_at - spent) / COOL_DOWN_SHARE + 0.01)
        if recipe.full_rate_steps and spent:
            # A rate that suits a sprint would keep a long run stirred up, and wear ImageNet away.
            factor /= math.sqrt(max(1.0, step / spent / recipe.full_rate_steps))
        summed = max(1.0, recipe.nominal_batch / recipe.batch)
        return Moment(
            recipe.learning_rate * factor,
            batches_per_update=round(1 + warmth * (summed - 1)),
            temperature=_HOTTEST - (_HOTTEST - 1) * ramp(_COOLING_EPOCHS * self.steps_per_epoch),
            is_backbone_frozen=spent < recipe.frozen_share,
        )

    def _annealing(self, spent: float) -> float:
        last = self.recipe.final_rate
        match self.recipe.schedule:
            case "plateau":
                return min(1.0, (1 - spent) / (1 - _FULL_RATE_SHARE) + last)
            case "linear":
                return 1 - (1 - last) * spent
            case "cosine":
                return last + (1 - last) * (1 + math.cos(math.pi * spent)) / 2
            case "drops":
                return 0.1 ** sum(spent >= share for share in self.recipe.drops)
