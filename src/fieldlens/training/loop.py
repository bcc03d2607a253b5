"""The one training loop: it spends a budget of minutes or steps, and can stop at any moment."""

import itertools
import logging
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field

import torch
from torch import Tensor

from fieldlens.core.errors import TrainingError
from fieldlens.core.parallel import map_ahead
from fieldlens.core.progress import progress_bar
from fieldlens.training.batches import CropBatches, Targets
from fieldlens.training.learner import Learner
from fieldlens.training.run_folder import Run
from fieldlens.training.schedule import COOL_DOWN_SHARE, Moment, Schedule
from fieldlens.training.settings import Settings
from fieldlens.training.validation import Validator

log = logging.getLogger(__name__)

CHECKPOINT_SECONDS, _MOST_UNSAVED_SECONDS = 5.0, 300.0
_RECORDS = 60
_VALIDATION_TIME_SHARE = 0.04
_CHECKPOINT_TIME_SHARE = 0.01
"""A large network is saved less often, to spend no more of the time on it than this."""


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


@dataclass
class Loop:
    learner: Learner
    batches: CropBatches
    settings: Settings
    run: Run
    progress: Progress

    def __post_init__(self) -> None:
        self.recipe = self.settings.spec.recipe
        self.schedule = Schedule(self.recipe, self.batches.steps_per_epoch)

    def finish(self, validate: Validator) -> None:
        """Train until the budget is spent, leaving the weights to keep in `learner.best`."""
        progress, batches = self.progress, self._batches()
        started, save_at = time.monotonic() - progress.seconds, 0.0
        losses: list[dict[str, Tensor]] = []
        with progress_bar("training") as advance, torch.random.fork_rng([]):
            while not progress.is_over:
                now = self._now()
                losses.append(self._step(*next(batches), now))
                progress.seconds = time.monotonic() - started
                if int(self.spent * _RECORDS) > progress.records:
                    self._absorb(losses)
                    self._record(now.rate, validate)
                if progress.is_over or progress.seconds >= save_at:
                    self._absorb(losses)
                    save_at = progress.seconds + self._save()
                self._agree()
                best = f"best validation AP50-95 {progress.best_score:.3f}"
                advance(self.spent, best if progress.best_score else "")

    def assist(self) -> None:
        """Take the same steps as the team's leader, by its clock."""
        batches = self._batches()
        while not self.progress.is_over:
            self._step(*next(batches), self._now())
            self._agree()

    @property
    def spent(self) -> float:
        """The share of the budget that is used."""
        return self._spent_at(self.progress.step)

    def _spent_at(self, step: int) -> float:
        if self.recipe.minutes:
            return min(1.0, self.progress.seconds / (60 * self.recipe.minutes))
        return step / self.schedule.total_steps

    def _now(self) -> Moment:
        return self.schedule.at(self.progress.step, self.spent, self.progress.ends_at)

    def _step(self, images: Tensor, targets: Targets, now: Moment) -> dict[str, Tensor]:
        number = self.progress.step
        # Dropout and the sampling of proposals then resume as they would have gone on.
        torch.manual_seed(hash((self.settings.seed + self.learner.team.rank, number)))
        losses = self.learner.step(number, images, targets, now)
        self.progress.step += 1
        return losses

    def _agree(self) -> None:
        progress = self.progress
        own = progress.seconds, progress.ends_at, progress.is_over
        progress.seconds, progress.ends_at, is_over = self.learner.team.leaders_numbers(own)
        progress.is_over = bool(is_over)

    def _batches(self) -> Iterator[tuple[Tensor, Targets]]:
        steps, workers = itertools.count(self.progress.step), self.learner.hardware.loader_threads
        return map_ahead(self._batch, steps, workers) if workers else map(self._batch, steps)

    def _batch(self, step: int) -> tuple[Tensor, Targets]:
        return self.batches(step, self._spent_at(step))

    def _save(self) -> float:
        """Write a checkpoint, and give the seconds until the next."""
        started = time.monotonic()
        self.run.save_checkpoint(self.learner.state(), asdict(self.progress))
        thrifty = (time.monotonic() - started) / _CHECKPOINT_TIME_SHARE
        return min(max(CHECKPOINT_SECONDS, thrifty), _MOST_UNSAVED_SECONDS)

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

    def _record(self, rate: float, validate: Validator) -> None:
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
            row |= validate()
            progress.validation_seconds += time.monotonic() - started
            self._judge(row["ap50_95"], validate.noise)
        progress.history.append(row)

    def _is_validation_due(self, previous_records: int) -> bool:
        progress = self.progress
        count = self.recipe.validations
        if progress.records * count // _RECORDS == previous_records * count // _RECORDS:
            return False
        if self.recipe.minutes:
            return progress.validation_seconds <= _VALIDATION_TIME_SHARE * progress.seconds
        # Counted in steps and not in seconds, so that the result depends on the seed alone.
        validated = [row["step"] for row in progress.history if "ap50_95" in row]
        return progress.step - max(validated, default=0) >= self.batches.steps_per_epoch

    def _judge(self, score: float, noise: float) -> None:
        progress = self.progress
        # Later weights are better annealed, so earlier ones must win by more than luck would give.
        is_kept = score >= progress.best_score - noise
        if is_kept:
            self.learner.best.load_state_dict(self.learner.average.state_dict())
        if score > progress.best_score:
            progress.best_score, progress.best_at = score, self.spent
        is_stale = self.spent - progress.best_at >= self.recipe.patience
        if is_stale and not is_kept and self.spent + COOL_DOWN_SHARE < progress.ends_at:
            log.info(
                "stopping early: validation peaked at %.0f%% of the budget", 100 * progress.best_at
            )
            progress.ends_at = self.spent + COOL_DOWN_SHARE
        epochs = progress.step / self.batches.steps_per_epoch
        stale_epochs = epochs * (1 - progress.best_at / self.spent)
        if 0 < self.recipe.patience_epochs <= stale_epochs and not progress.is_over:
            log.info("stopping early: no better validation score in %.0f epochs", stale_epochs)
            progress.is_over = True
