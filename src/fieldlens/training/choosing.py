"""Settle a training's settings from the user's wishes, the model's defaults and the data."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from fieldlens.augment.symmetry import fit_symmetry
from fieldlens.core.errors import InputError
from fieldlens.datasets.anchors import fit_anchors
from fieldlens.datasets.object_sizes import (
    choose_crop,
    choose_head_levels,
    choose_minutes,
    whole_frame,
)
from fieldlens.datasets.training_data import TrainingData
from fieldlens.networks.box_coders import ANCHORS_PER_CELL
from fieldlens.runtime.model_file import SETTINGS
from fieldlens.training.run_folder import Run
from fieldlens.training.settings import Settings
from fieldlens.training.starting import Start
from fieldlens.zoo import Architecture, Recipe, Spec, look_up
from fieldlens.zoo.baselines import SCOUTS
from fieldlens.zoo.overrides import BUDGETS, format_setting, override
from fieldlens.zoo.specs import level_at

log = logging.getLogger(__name__)

_MOST_ADAMW_UPDATES = 10_000
_LEFT_OPEN = {
    "crop": 0,
    "learning_rate": 0,
    "optimiser": "auto",
    "anchors": (),
    "head_levels": (),
    "symmetry": "auto",
}


def new_settings(
    options: Mapping[str, Any], changes: Mapping[str, object], start: Start | None
) -> Settings:
    """`options` are fields of `Settings`, and `changes` those of its spec."""
    model = options.get("model", start.model if start else "scout")
    spec = look_up(model)
    if start and start.model == model:
        levels = spec.architecture.head_levels and start.architecture.head_levels
        spec = override(spec, {"loss": start.loss or spec.recipe.loss})
        spec = replace(spec, architecture=replace(start.architecture, head_levels=levels))
        # These weights are not random, so what was frozen in them stays so.
        changes = {k: v for k, v in changes.items() if (k, v) != ("backbone_weights", "random")}
    return Settings(override(spec, changes), **{**options, "model": model})


def stored_settings(
    run: Run, options: Mapping[str, Any], changes: Mapping[str, object]
) -> Settings:
    """The run's own settings, provided that nothing now asked for differs from them."""
    stored = Settings.from_flat(run.read(SETTINGS)["settings"])
    had, asked = stored.flat(), override(stored.spec, changes).flat()
    for name, value in ({name: asked[name] for name in changes} | dict(options)).items():
        if value != had[name] and not _is_left_open(name, value):
            raise InputError(
                f"{run.path}: was started with {name} {format_setting(had[name])}, and cannot "
                f"resume with {format_setting(value)}"
            )
    return stored


def fitted_to(data: TrainingData, spec: Spec) -> Spec:
    """Fill in what was left for the data to decide."""
    return replace(
        spec,
        architecture=_fitted_architecture(data, spec.architecture),
        recipe=_fitted_recipe(data, spec.recipe),
        augmentation=fit_symmetry(spec.augmentation, data),
    )


def departures(settings: Settings) -> list[str]:
    """How a training differs from the published recipe of its model."""
    if settings.model in SCOUTS:
        return []
    published, own = look_up(settings.model).flat(), settings.spec.flat()
    published["crop"] = whole_frame(own["size"] or 0)
    budgets = [
        next(f"{values[name]:g} {name}" for name in BUDGETS if values[name])
        for values in (own, published)
    ]
    found = [f"{budgets[0]}, not {budgets[1]}"] if budgets[0] != budgets[1] else []
    found += [f"starts from {Path(own_start).name}"] if (own_start := settings.start_from) else []
    return found + [
        f"{name} {format_setting(own[name])}, not {format_setting(value)}"
        for name, value in published.items()
        if value != own[name] and name not in BUDGETS and not _is_left_open(name, value)
    ]


def _is_left_open(name: str, value: object) -> bool:
    """Whether the value is one that `fitted_to` replaces."""
    return name in _LEFT_OPEN and value == _LEFT_OPEN[name]


def _fitted_architecture(data: TrainingData, spec: Architecture) -> Architecture:
    if not spec.head_levels:
        strides = [8, 16][: choose_head_levels(data.sizes)]
        levels: Any = tuple(level_at(s) for s in strides if s <= spec.depth_stride)
        spec = replace(spec, head_levels=levels)
    if spec.box_coding == "anchors" and not spec.anchors:
        count = ANCHORS_PER_CELL * len(spec.head_strides)
        spec = replace(spec, anchors=fit_anchors(data.train, data.sizes, count))
        log.info("anchors fitted by k-means: %s", format_setting(spec.anchors))
    return spec


def _fitted_recipe(data: TrainingData, recipe: Recipe) -> Recipe:
    if not (recipe.minutes or recipe.epochs or recipe.steps):
        recipe = replace(recipe, minutes=choose_minutes(len(data.train)))
        log.info("no --minutes or --epochs given: training for %d minutes", recipe.minutes)
    recipe = replace(recipe, crop=recipe.crop or choose_crop(data.sizes))
    if recipe.optimiser == "auto":
        crops = (recipe.steps or 0) * recipe.batch or (recipe.epochs or 0) * len(data.train)
        is_long = crops / max(recipe.batch, recipe.nominal_batch) > _MOST_ADAMW_UPDATES
        recipe = replace(recipe, optimiser="sgd" if is_long else "adamw")
    if not recipe.learning_rate:
        rate = 0.01 if recipe.optimiser == "sgd" else 0.01 / (4 + len(data.names))
        recipe = replace(recipe, learning_rate=rate)
    return recipe
