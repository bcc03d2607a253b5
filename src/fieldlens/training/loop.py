"""The one training loop: it spends a budget of minutes or epochs, and can stop at any moment."""

import itertools
import logging
import math
import time
from dataclasses import asdict, dataclass, field

import torch
from torch import Tensor

from fieldlens.core.errors import TrainingError
from fieldlens.core.parallel import map_ahead
from fieldlens.core.progress import progress_bar
from fieldlens.training.batches import CropBatches
from fieldlens.training.learner import Learner
from fieldlens.training.run_folder import Run
from fieldlens.training.settings import Settings
from fieldlens.training.validation import Validator

log = logging.getLogger(__name__)

CHECKPOINT_SECONDS = 5.0
_RECORDS = 60
_VALIDATE_EVERY = 4
_VALIDATION_TIME_SHARE = 0.04
_WARM_UP_STEPS = 30
_FULL_RATE_SHARE = 0.3
_COOL_DOWN_SHARE = 0.15
"""An early stop still anneals, over this much of the budget: that is where accuracy peaks."""


@dataclass
class Progress:
    """How far a training has come; saved with every checkpoint."""

    step: int = 0
    seconds: float = 0.0
    validation_seconds: float = 0.0
    records: int = 0
    best_score: float = 0.0
    best_at: float = 0.0
    ends_at: float = 1.0
    is_over: bool = False
    loss_sums: dict[str, float] = field(default_factory=dict)
    history: list[dict[str, float]] = field(default_factory=list)


def rate_factor(step: int, spent: float, ends_at: float) -> float:
    """A short warm-up, a plateau, then a straight line to almost nothing as the budget runs out."""
    annealed = (1 - spent) / (1 - _FULL_RATE_SHARE) + 0.01
    cooled = max(0.0, ends_at - spent) / _COOL_DOWN_SHARE + 0.01
    return min((step + 1) / _WARM_UP_STEPS, 1, annealed, cooled)


@dataclass
class Loop:
    learner: Learner
    batches: CropBatches
    validate: Validator
    settings: Settings
    run: Run
    progress: Progress

    def finish(self) -> None:
        """Train until the budget is spent, leaving the weights to keep in `learner.best`."""
        progress, workers = self.progress, self.learner.hardware.loader_threads
        steps = itertools.count(progress.step)
        batches = map_ahead(self.batches, steps, workers) if workers else map(self.batches, steps)
        started, saved_at = time.monotonic() - progress.seconds, -math.inf
        losses: list[dict[str, Tensor]] = []
        with progress_bar("training") as advance:
            while not progress.is_over:
                factor = rate_factor(progress.step, self.spent, progress.ends_at)
                rate = self.settings.recipe.learning_rate * factor
                losses.append(self.learner.step(progress.step, *next(batches), rate))
                progress.step += 1
                progress.seconds = time.monotonic() - started
                if int(self.spent * _RECORDS) > progress.records:
                    self._absorb(losses)
                    self._record(rate)
                if progress.is_over or progress.seconds - saved_at >= CHECKPOINT_SECONDS:
                    self._absorb(losses)
                    self.run.save_checkpoint(self.learner.state(), asdict(progress))
                    saved_at = progress.seconds
                best = f"best validation AP50-95 {progress.best_score:.3f}"
                advance(self.spent, best if progress.best_score else "")

    @property
    def spent(self) -> float:
        """The share of the budget that is used."""
        if self.settings.minutes:
            return min(1.0, self.progress.seconds / (60 * self.settings.minutes))
        return self.progress.step / ((self.settings.epochs or 1) * self.batches.steps_per_epoch)

    def _absorb(self, losses: list[dict[str, Tensor]]) -> None:
        """Read the losses only now, since each read makes a GPU wait."""
        if not losses:
            return
        series = {name: torch.stack([terms[name] for terms in losses]) for name in losses[0]}
        if not (all(v.isfinite().all() for v in series.values()) and self.learner.is_finite()):
            raise TrainingError(
                f"{self.run.path}: the loss became NaN by step {self.progress.step}. The last "
                f"good checkpoint is kept; try a new run with a lower --set learning_rate"
            )
        sums = self.progress.loss_sums
        for name, values in series.items():
            sums[name] = sum(values.tolist(), sums.get(name, 0.0))
        losses.clear()

    def _record(self, rate: float) -> None:
        progress = self.progress
        steps = progress.step - (progress.history[-1]["step"] if progress.history else 0)
        row = {
            "step": progress.step,
            "epoch": progress.step / self.batches.steps_per_epoch,
            "seconds": progress.seconds,
            "learning_rate": rate,
            **{name: total / steps for name, total in progress.loss_sums.items()},
        }
        previous, progress.records = progress.records, int(self.spent * _RECORDS)
        progress.loss_sums, progress.is_over = {}, self.spent >= progress.ends_at
        if progress.is_over or self._is_validation_due(previous):
            started = time.monotonic()
            row |= self.validate()
            progress.validation_seconds += time.monotonic() - started
            self._judge(row["ap50_95"])
        progress.history.append(row)

    def _is_validation_due(self, previous_records: int) -> bool:
        progress = self.progress
        if progress.records // _VALIDATE_EVERY == previous_records // _VALIDATE_EVERY:
            return False
        if self.settings.minutes:
            return progress.validation_seconds <= _VALIDATION_TIME_SHARE * progress.seconds
        # Counted in steps and not in seconds, so that the result depends on the seed alone.
        validated = [row["step"] for row in progress.history if "ap50_95" in row]
        return progress.step - max(validated, default=0) >= self.batches.steps_per_epoch

    def _judge(self, score: float) -> None:
        progress = self.progress
        # Later weights are better annealed, so earlier ones must win by more than luck would give.
        is_kept = score >= progress.best_score - self.validate.noise
        if is_kept:
            self.learner.best.load_state_dict(self.learner.average.state_dict())
        if score > progress.best_score:
            progress.best_score, progress.best_at = score, self.spent
        is_stale = self.spent - progress.best_at >= self.settings.recipe.patience
        if is_stale and not is_kept and self.spent + _COOL_DOWN_SHARE < progress.ends_at:
            log.info(
                "stopping early: validation peaked at %.0f%% of the budget", 100 * progress.best_at
            )
            progress.ends_at = self.spent + _COOL_DOWN_SHARE
