"""`fit`, the one training loop: it spends a budget of minutes or steps, or stops when asked."""

import itertools
import logging
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from fieldlens.core.errors import TrainingError
from fieldlens.core.parallel import map_ahead
from fieldlens.networks import DetectorNetwork
from fieldlens.runtime.model_file import ModelInfo
from fieldlens.training.batches import PatchBatches, Targets
from fieldlens.training.export import describe_model
from fieldlens.training.planner import Plan, Progress
from fieldlens.training.schedule import COOL_DOWN_SHARE, Schedule, ScheduleState
from fieldlens.training.validation import Validator

log = logging.getLogger(__name__)

CHECKPOINT_SECONDS, _MOST_UNSAVED_SECONDS = 5.0, 300.0
_RECORDS = 60
_VALIDATION_TIME_SHARE = 0.04
_CHECKPOINT_TIME_SHARE = 0.01
"""A large network is saved less often, to spend no more of the time on it than this."""


OnProgress = Callable[[float, Progress], None]
OnCheckpoint = Callable[[dict[str, Tensor], Progress], None]


class Trained(NamedTuple):
    network: DetectorNetwork
    """The weights that validation chose or, before any validation, the moving average."""
    info: ModelInfo


def fit(
    plan: Plan,
    on_progress: OnProgress = lambda spent, progress: None,
    should_stop: Callable[[], bool] = lambda: False,
    on_checkpoint: OnCheckpoint | None = None,
) -> Trained:
    """Train until `plan.progress.is_over`, or until `should_stop`. Another call goes on from there.

    After each step, `on_progress` gets the share of the budget that is spent. Every so often, and
    at the last step, `on_checkpoint` gets all that is needed to resume, to be saved at once.
    """
    learner = plan.learner
    info = describe_model(plan.settings, plan.data, learner.network, plan.trained_before)
    validate = Validator(learner.average, info, learner.hardware, plan.data.val)
    _Loop(plan).run(validate, on_progress, should_stop, on_checkpoint)
    has_validated = any("ap50_95" in row for row in plan.progress.history)
    return Trained(learner.best if has_validated else learner.average, info)


def follow(plan: Plan) -> None:
    """Under `torchrun`, take the same steps as rank 0 does in `fit`, by its clock."""
    _Loop(plan).follow()


class _Loop:
    def __init__(self, plan: Plan) -> None:
        spec, data = plan.settings.spec, plan.data
        self.learner, self.progress, self.seed = plan.learner, plan.progress, plan.settings.seed
        self.minutes, self.validation = spec.budget.minutes, spec.validation
        self.batches = PatchBatches(data.train, data.sizes, spec, self.seed, self.learner.group)
        self.schedule = Schedule(spec, self.batches.steps_per_epoch)
        self._unread_losses: list[dict[str, Tensor]] = []

    def run(
        self,
        validate: Validator,
        on_progress: OnProgress,
        should_stop: Callable[[], bool],
        on_checkpoint: OnCheckpoint | None,
    ) -> None:
        progress, batches = self.progress, self._batches()
        started, save_at = time.monotonic() - progress.seconds, 0.0
        is_last = progress.is_over
        with torch.random.fork_rng([]):
            while not is_last:
                state = self.schedule.at(progress.step, self.spent, progress.ends_at)
                self._unread_losses.append(self._step(*next(batches), state))
                progress.seconds = time.monotonic() - started
                if int(self.spent * _RECORDS) > progress.records:
                    self._record(state.rate, validate)
                on_progress(self.spent, progress)
                is_last = progress.is_over or should_stop()
                if is_last or progress.seconds >= save_at:
                    save_at = progress.seconds + self._checkpoint(on_checkpoint)
                self._synchronise(is_last)
        self.batches.free_memory()

    def follow(self) -> None:
        progress, batches = self.progress, self._batches()
        is_last = progress.is_over
        while not is_last:
            state = self.schedule.at(progress.step, self.spent, progress.ends_at)
            self._step(*next(batches), state)
            is_last = self._synchronise(is_last)

    @property
    def spent(self) -> float:
        """The share of the budget that is used."""
        return self._spent_at(self.progress.step)

    def _spent_at(self, step: int) -> float:
        if self.minutes:
            return min(1.0, self.progress.seconds / (60 * self.minutes))
        return step / self.schedule.total_steps

    def _step(self, images: Tensor, targets: Targets, state: ScheduleState) -> dict[str, Tensor]:
        number = self.progress.step
        # Dropout and the sampling of proposals then resume as they would have gone on.
        torch.manual_seed(hash((self.seed + self.learner.group.rank, number)))
        losses = self.learner.step(number, images, targets, state)
        self.progress.step += 1
        return losses

    def _synchronise(self, is_last: bool) -> bool:
        """Every process takes rank 0's clock, and its word on whether this step was the last."""
        progress = self.progress
        shared = self.learner.group.broadcast_numbers((progress.seconds, progress.ends_at, is_last))
        progress.seconds, progress.ends_at = shared[:2]
        return bool(shared[2])

    def _batches(self) -> Iterator[tuple[Tensor, Targets]]:
        steps, workers = itertools.count(self.progress.step), self.learner.hardware.loader_threads
        return map_ahead(self._batch, steps, workers) if workers else map(self._batch, steps)

    def _batch(self, step: int) -> tuple[Tensor, Targets]:
        return self.batches(step, self._spent_at(step))

    def _checkpoint(self, on_checkpoint: OnCheckpoint | None) -> float:
        """Gives the seconds until the next."""
        self._read_losses()
        started = time.monotonic()
        if on_checkpoint:
            on_checkpoint(self.learner.state(), self.progress)
        interval = (time.monotonic() - started) / _CHECKPOINT_TIME_SHARE
        return min(max(CHECKPOINT_SECONDS, interval), _MOST_UNSAVED_SECONDS)

    def _read_losses(self) -> None:
        """Not at every step, since each read makes a GPU wait."""
        losses = self._unread_losses
        if not losses:
            return
        series = {name: torch.stack([terms[name] for terms in losses]) for name in losses[0]}
        if not (all(v.isfinite().all() for v in series.values()) and self.learner.is_finite()):
            raise TrainingError(
                f"the loss became NaN by step {self.progress.step}. The last good checkpoint "
                f"is kept; try a new run with a lower --set learning_rate"
            )
        sums = self.progress.loss_sums
        for name, values in series.items():
            sums[name] = sum(values.tolist(), sums.get(name, 0.0))
        losses.clear()

    def _record(self, rate: float, validate: Validator) -> None:
        self._read_losses()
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
            self._keep_best_or_stop(row["ap50_95"], validate.noise)
        progress.history.append(row)

    def _is_validation_due(self, previous_records: int) -> bool:
        progress = self.progress
        count = self.validation.validations
        if progress.records * count // _RECORDS == previous_records * count // _RECORDS:
            return False
        if self.minutes:
            return progress.validation_seconds <= _VALIDATION_TIME_SHARE * progress.seconds
        # Counted in steps and not in seconds, so that the result depends on the seed alone.
        validated = [row["step"] for row in progress.history if "ap50_95" in row]
        return progress.step - max(validated, default=0) >= self.batches.steps_per_epoch

    def _keep_best_or_stop(self, score: float, noise: float) -> None:
        progress = self.progress
        # Later weights are better annealed, so earlier ones must win by more than luck would give.
        is_kept = score >= progress.best_score - noise
        if is_kept:
            self.learner.best.load_state_dict(self.learner.average.state_dict())
        if score > progress.best_score:
            progress.best_score, progress.best_at = score, self.spent
        is_stale = self.spent - progress.best_at >= self.validation.patience
        if is_stale and not is_kept and self.spent + COOL_DOWN_SHARE < progress.ends_at:
            log.info(
                "stopping early: validation peaked at %.0f%% of the budget", 100 * progress.best_at
            )
            progress.ends_at = self.spent + COOL_DOWN_SHARE
        epochs = progress.step / self.batches.steps_per_epoch
        stale_epochs = epochs * (1 - progress.best_at / self.spent)
        patience_epochs = self.validation.patience_epochs
        if patience_epochs and stale_epochs >= patience_epochs and not progress.is_over:
            log.info("stopping early: no better validation score in %.0f epochs", stale_epochs)
            progress.is_over = True
