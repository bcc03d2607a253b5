"""What changes from step to step as a budget is spent."""

import math
from typing import NamedTuple

from fieldlens.zoo import Spec

COOL_DOWN_SHARE = 0.15
"""An early stop still anneals, over this much of the budget: that is where accuracy peaks."""

_FULL_RATE_SHARE = 0.3
_LONGEST_START = 0.2
"""No warm-up takes more than this share of a budget that is shorter than the recipe's."""
_FIRST_TEMPERATURE, _COOLING_EPOCHS = 30, 10
_EMA_EVERY, _EMA_RAMP_UPDATES = 4, 2000


class ScheduleState(NamedTuple):
    rate: float
    batches_per_update: int = 1
    temperature: float = 1.0
    """ODConv's."""
    is_backbone_frozen: bool = False
    ema_weight: float = 0.0
    """How far the moving average goes towards the weights, if this step updates them."""


class Schedule:
    def __init__(self, spec: Spec, steps_per_epoch: int) -> None:
        assert spec.optimiser.learning_rate is not None
        self._spec, self._full_rate = spec.schedule, spec.optimiser.learning_rate
        self._steps_per_epoch = steps_per_epoch
        self._accumulation = max(1.0, (spec.optimiser.nominal_batch or 0) / spec.sampling.batch)
        self.total_steps = spec.budget.steps or (spec.budget.epochs or 0) * steps_per_epoch
        """0 for a budget of minutes."""

    def at(self, step: int, spent: float, ends_at: float = 1.0) -> ScheduleState:
        """`spent` is the share of the budget that is used, and `ends_at` where training stops."""
        spec = self._spec

        def ramp(steps: float) -> float:
            return min(1.0, max((step + 1) / steps, spent / _LONGEST_START))

        warm_up = ramp(max(spec.warm_up_steps, spec.warm_up_epochs * self._steps_per_epoch))
        factor = warm_up * self._annealing(spent)
        if ends_at < 1:
            factor = min(factor, max(0.0, ends_at - spent) / COOL_DOWN_SHARE + 0.01)
        if spec.full_rate_steps and spent:
            # A rate that suits a short run is too noisy for a long one, and erases pretraining.
            factor /= math.sqrt(max(1.0, step / spent / spec.full_rate_steps))
        batches_per_update = round(1 + warm_up * (self._accumulation - 1))
        cooled = ramp(_COOLING_EPOCHS * self._steps_per_epoch)
        return ScheduleState(
            self._full_rate * factor,
            batches_per_update,
            temperature=_FIRST_TEMPERATURE - (_FIRST_TEMPERATURE - 1) * cooled,
            is_backbone_frozen=spent < spec.frozen_share,
            ema_weight=self._ema_weight(step // batches_per_update),
        )

    def _ema_weight(self, update: int) -> float:
        spec = self._spec
        if spec.average_share is None:
            return 1 - spec.average_decay * (1 - math.exp(-(update + 1) / _EMA_RAMP_UPDATES))
        if update % _EMA_EVERY:
            return 0.0
        return min(1.0, _EMA_EVERY / (spec.average_share * (update + 1)))

    def _annealing(self, spent: float) -> float:
        last = self._spec.final_rate
        match self._spec.kind:
            case "plateau":
                return min(1.0, (1 - spent) / (1 - _FULL_RATE_SHARE) + last)
            case "linear":
                return 1 - (1 - last) * spent
            case "cosine":
                return last + (1 - last) * (1 + math.cos(math.pi * spent)) / 2
            case "drops":
                return 0.1 ** sum(spent >= share for share in self._spec.drops)
