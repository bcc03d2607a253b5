"""`plan`: settle what the data decides, and build the network that a training starts from."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from torch import Tensor

from fieldlens.augment.symmetry import fit_symmetry
from fieldlens.core.files import PathLike
from fieldlens.datasets.object_sizes import (
    choose_crop,
    choose_head_levels,
    choose_minutes,
    fit_anchors,
)
from fieldlens.datasets.training_data import TrainingData, prepare_data
from fieldlens.networks import DetectorNetwork
from fieldlens.networks.box_coders import ANCHORS_PER_CELL
from fieldlens.training.hardware import Hardware, choose_hardware
from fieldlens.training.learner import Learner
from fieldlens.training.settings import Settings
from fieldlens.training.start_weights import Start, resolve_backbone, starting_network
from fieldlens.zoo import Architecture, Spec
from fieldlens.zoo.overrides import format_setting
from fieldlens.zoo.specs import Budget, OptimiserSpec, level_at

log = logging.getLogger(__name__)

_MOST_ADAMW_UPDATES = 10_000


@dataclass
class Progress:
    """How far a training has come; saved with every checkpoint. Shares are of the budget."""

    step: int = 0
    seconds: float = 0.0
    validation_seconds: float = 0.0
    records: int = 0
    best_score: float = 0.0
    best_at: float = 0.0
    ends_at: float = 1.0
    is_over: bool = False
    loss_sums: dict[str, float] = field(default_factory=dict)
    history: list[dict[str, int | float]] = field(default_factory=list)


@dataclass(frozen=True)
class Plan:
    """A training with nothing left to decide. `fit` advances its learner and its progress."""

    settings: Settings
    data: TrainingData
    trained_before: tuple[str, ...]
    """Fingerprints of the images that the starting weights were trained on."""
    learner: Learner
    progress: Progress


def plan(
    dataset: PathLike | TrainingData,
    spec: Spec,
    *,
    model: str = "scout",
    seed: int = 0,
    start: Start | None = None,
    hardware: Hardware | None = None,
    needs_pretrained: bool = False,
) -> Plan:
    """Writes nothing, and raises `InputError` for whatever could not be trained.

    `model` is the name that `spec` goes by. `needs_pretrained` forbids going on from a random
    backbone when its weights cannot be downloaded.
    """
    settings = Settings(spec, model, seed, start.source if start else None)
    trained_before = start.trained_on if start else ()
    if not isinstance(dataset, TrainingData):
        own = spec.sampling
        dataset = prepare_data(
            dataset,
            own.size,
            trained_before,
            adapts=own.auto_scale,
            centres=own.centres,
            may_cut=True,
        )
    spec, backbone_file = resolve_backbone(fitted_to(dataset, spec), start, needs_pretrained)
    network = starting_network(spec.architecture, dataset.names, seed, backbone_file, start)
    learner = Learner(network, spec, hardware or choose_hardware(None))
    return Plan(replace(settings, spec=spec), dataset, trained_before, learner, Progress())


def restore_learner(
    spec: Spec, classes: int, hardware: Hardware, tensors: Mapping[str, Tensor]
) -> Learner:
    learner = Learner(DetectorNetwork(spec.architecture, classes), spec, hardware)
    learner.restore(tensors)
    return learner


def fitted_to(data: TrainingData, spec: Spec) -> Spec:
    """Fill in what was left for the data to decide."""
    architecture, budget = _fitted_architecture(data, spec.architecture), spec.budget
    if budget == Budget():
        budget = Budget(minutes=choose_minutes(len(data.train)))
        log.info("no --minutes or --epochs given: training for %d minutes", budget.minutes)
    return replace(
        spec,
        architecture=architecture,
        budget=budget,
        sampling=replace(spec.sampling, crop=spec.sampling.crop or choose_crop(data.sizes)),
        optimiser=_fitted_optimiser(data, spec.optimiser, budget, spec.sampling.batch),
        augmentation=fit_symmetry(spec.augmentation, data),
    )


def _fitted_architecture(data: TrainingData, spec: Architecture) -> Architecture:
    if spec.head_levels is None:
        strides = [8, 16][: choose_head_levels(data.sizes)]
        levels: Any = tuple(level_at(s) for s in strides if s <= spec.depth_stride)
        spec = replace(spec, head_levels=levels)
    if spec.box_coding == "anchors" and spec.anchors is None:
        count = ANCHORS_PER_CELL * len(spec.head_strides)
        spec = replace(spec, anchors=fit_anchors(data.train, data.sizes, count))
        log.info("anchors fitted by k-means: %s", format_setting(spec.anchors))
    return spec


def _fitted_optimiser(
    data: TrainingData, spec: OptimiserSpec, budget: Budget, batch: int
) -> OptimiserSpec:
    """As YOLOv8 chooses."""
    if spec.kind is None:
        patches = budget.steps * batch if budget.steps else (budget.epochs or 0) * len(data.train)
        updates = patches / max(batch, spec.nominal_batch or 0)
        spec = replace(spec, kind="sgd" if updates > _MOST_ADAMW_UPDATES else "adamw")
    if spec.learning_rate is None:
        rate = 0.01 if spec.kind == "sgd" else 0.01 / (4 + len(data.names))
        spec = replace(spec, learning_rate=rate)
    return spec
