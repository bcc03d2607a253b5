"""Settle a training's settings from the user's wishes, the model's defaults and the data."""

import logging
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

from fieldlens.core.errors import InputError
from fieldlens.datasets.sizing import choose_crop, choose_head_levels
from fieldlens.training.data import TrainingData
from fieldlens.training.run_folder import SETTINGS, Run
from fieldlens.training.settings import Settings
from fieldlens.training.starting import read_start
from fieldlens.zoo import look_up
from fieldlens.zoo.overrides import override

log = logging.getLogger(__name__)


def new_settings(options: Mapping[str, Any], changes: Mapping[str, object]) -> Settings:
    """`options` are fields of `Settings`, and `changes` those of its architecture and recipe."""
    start = read_start(options["start_from"]) if "start_from" in options else None
    model = options.get("model", start.model if start else "scout")
    architecture, recipe = look_up(model)
    if start and start.model == model:
        architecture = replace(start.architecture, head_levels=architecture.head_levels)
    elif changes.get("backbone_weights") == "random":
        architecture = replace(architecture, frozen_stride=0, frozen_depthwise=False)
    architecture, recipe = override(architecture, recipe, changes)
    return Settings(architecture, recipe, **{**options, "model": model})


def stored_settings(
    run: Run, options: Mapping[str, Any], changes: Mapping[str, object]
) -> Settings:
    """The run's own settings, provided that nothing now asked for differs from them."""
    stored = Settings.from_json(run.read(SETTINGS)["settings"])
    architecture, recipe = override(stored.architecture, stored.recipe, changes)
    had = stored.flat()
    for name, value in {**asdict(architecture), **asdict(recipe), **options}.items():
        if value != had[name]:
            raise InputError(
                f"{run.path}: was started with {name} {had[name]}, and cannot resume with {value}"
            )
    return stored


def fitted_to(data: TrainingData, settings: Settings) -> Settings:
    """Fill in what was left for the data to decide."""
    architecture, recipe, minutes = settings.architecture, settings.recipe, settings.minutes
    if not minutes and not settings.epochs:
        minutes = min(max(3, round(len(data.train) / 100)), 20)
        log.info("no --minutes or --epochs given: training for %d minutes", minutes)
    head_levels = architecture.head_levels or choose_head_levels(data.sizes)
    return replace(
        settings,
        architecture=replace(architecture, head_levels=head_levels),
        recipe=replace(recipe, crop=recipe.crop or choose_crop(data.sizes)),
        minutes=minutes,
    )
