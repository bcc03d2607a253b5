"""What each row of a study trains with, so that rows differ only as they claim to."""

import time
from collections.abc import Mapping
from dataclasses import replace

from fieldlens.core.errors import InputError
from fieldlens.datasets.training_data import TrainingData
from fieldlens.networks import DetectorNetwork
from fieldlens.training.batches import PatchBatches
from fieldlens.training.hardware import Hardware
from fieldlens.training.learner import Learner
from fieldlens.training.planner import fitted_to
from fieldlens.training.schedule import Schedule, ScheduleState
from fieldlens.zoo import Spec, look_up
from fieldlens.zoo.overrides import BUDGETS, override
from fieldlens.zoo.studies import Study

_NO_EARLY_STOP = {"patience": 1.0, "patience_epochs": 0}
_EQUAL_FOR_ALL = (
    *BUDGETS,
    "size",
    "auto_scale",
    "crop",
    "batch",
    "multi_scale",
    "validations",
    *_NO_EARLY_STOP,
)
_TIMED_STEPS, _FINISHING_SECONDS = 2, 10


def row_specs(study: Study, changes: Mapping[str, object]) -> list[Spec]:
    """`changes` apply to every row, beneath its switches.

    Another detector keeps its own optimiser and loss, and gets the study's data and steps.
    """
    if asked := [name for name in _NO_EARLY_STOP if name in changes]:
        raise InputError(f"{asked[0]} cannot be set: every row of a study takes all its steps")
    base = look_up(study.model)
    for layer in (study.settings, changes, _NO_EARLY_STOP):
        base = override(base, layer)
    if not (base.budget.epochs or base.budget.steps):
        raise InputError("give --epochs or --steps: every row of a study takes the same steps")
    shared = {name: base.flat()[name] for name in _EQUAL_FOR_ALL}
    # A file of weights is for one backbone.
    portable = {k: v for k, v in changes.items() if k != "backbone_weights" or v == "random"}
    specs = []
    for row in study.rows:
        spec = base
        if row.model:
            own = replace(override(look_up(row.model), portable), augmentation=base.augmentation)
            spec = own.with_flat(shared | {"enhance": base.architecture.enhance})
        spec = study.switched(spec, row.switches)
        if unequal := [name for name, value in shared.items() if spec.flat()[name] != value]:
            raise InputError(f"{row.label}: changes {unequal[0]}, which must be equal for all rows")
        specs.append(spec)
    return specs


def estimate_seconds(spec: Spec, data: TrainingData, hardware: Hardware) -> float:
    """The time of one run, from a few real steps. It also finds any fault in the settings."""
    spec = fitted_to(data, spec)
    batches = PatchBatches(data.train, data.sizes, spec, seed=0)
    learner = Learner(DetectorNetwork(spec.architecture, len(data.names)), spec, hardware)
    marks = []
    for step in range(1 + _TIMED_STEPS):
        losses = learner.step(step, *batches(step), ScheduleState(rate=0.0))
        float(sum(losses.values()))  # waits for a GPU
        marks.append(time.perf_counter())
    step_seconds = (marks[-1] - marks[0]) / _TIMED_STEPS  # the first step chooses its kernels
    steps = Schedule(spec, batches.steps_per_epoch).total_steps
    validations = 1 + min(spec.validation.validations, steps / batches.steps_per_epoch)
    # Detecting in an image, one at a time, costs about as much as learning from it in a batch.
    scoring = validations * len(data.val) / len(data.train) * batches.steps_per_epoch
    return step_seconds * (steps + scoring) + _FINISHING_SECONDS
