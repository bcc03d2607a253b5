"""What a training is asked to do, and the settings that this comes to."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import tomli

from fieldlens.core.errors import InputError
from fieldlens.core.files import read_text
from fieldlens.datasets.object_sizes import whole_frame
from fieldlens.training.start_weights import Start
from fieldlens.zoo import Spec, look_up
from fieldlens.zoo.baselines import SCOUTS
from fieldlens.zoo.overrides import BUDGETS, format_setting, given, override
from fieldlens.zoo.specs import UNSET

_DECIDED_BY_DATA = "crop", "learning_rate", "optimiser", "anchors", "head_levels", "symmetry"


@dataclass(frozen=True)
class Settings:
    spec: Spec
    model: str
    seed: int = 0
    start_from: str | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.seed < 2**63:
            raise InputError(f"seed must be a whole number from 0, not {self.seed}")
        crop = self.spec.sampling.crop
        if crop is not None and (crop % 32 or crop < 64):
            raise InputError(f"crop must be a multiple of 32 from 64, not {crop}")

    @property
    def is_from_scratch(self) -> bool:
        return self.spec.initialisation.backbone_weights == "random" and not self.start_from

    def flat(self) -> dict[str, Any]:
        """Every setting, under the name that users give it."""
        own = {"model": self.model, "seed": self.seed, "start_from": self.start_from}
        return own | self.spec.flat()


@dataclass(frozen=True)
class Request:
    """What was asked for. The rest comes from the model, the starting weights or a stopped run."""

    model: str | None = None
    seed: int | None = None
    start_from: str | None = None
    changes: Mapping[str, object] = field(default_factory=dict)
    spec: Spec | None = None
    """In place of the model's own and `changes`."""

    def settings(self, start: Start | None) -> Settings:
        model = self.model
        if model is None:
            model = start.model if start else "scout"
        spec = self.spec or self._spec_of(model, start)
        return Settings(spec, model, self.seed or 0, self.start_from)

    def check_matches(self, stored: Settings, run: Path) -> None:
        """A run resumes with its own settings, so nothing that is now asked for may differ."""
        had, changed = stored.flat(), override(stored.spec, self.changes).flat()
        asked = {name: changed[name] for name in self.changes}
        asked |= given(model=self.model, seed=self.seed, start_from=self.start_from)
        for name, value in asked.items():
            if value != had[name] and not _is_left_to_data(name, value):
                raise InputError(
                    f"{run}: was started with {name} {format_setting(had[name])}, and cannot "
                    f"resume with {format_setting(value)}"
                )

    def _spec_of(self, model: str, start: Start | None) -> Spec:
        spec = look_up(model)
        if not start or start.model != model:
            return override(spec, self.changes)
        architecture = start.architecture
        if spec.architecture.head_levels is None:  # the new data decides them afresh
            architecture = replace(architecture, head_levels=None)
        spec = override(spec, {"loss": start.loss or spec.loss.kind})
        # These weights are not random, so what was frozen in them stays so.
        changes = {
            k: v for k, v in self.changes.items() if (k, v) != ("backbone_weights", "random")
        }
        return override(replace(spec, architecture=architecture), changes)


def departures(settings: Settings) -> list[str]:
    """How a training differs from the published recipe of its model."""
    if settings.model in SCOUTS:
        return []
    published, own = look_up(settings.model).flat(), settings.spec.flat()
    published["crop"] = whole_frame(own["size"] or 0)
    found = []
    if _budget(own) != _budget(published):
        found.append(f"{_budget(own)}, not {_budget(published)}")
    if settings.start_from:
        found.append(f"starts from {Path(settings.start_from).name}")
    for name, value in published.items():
        if value != own[name] and name not in BUDGETS and not _is_left_to_data(name, value):
            found.append(f"{name} {format_setting(own[name])}, not {format_setting(value)}")
    return found


def _budget(values: Mapping[str, Any]) -> str:
    return next(f"{values[name]:g} {name}" for name in BUDGETS if values[name])


def _is_left_to_data(name: str, value: object) -> bool:
    return name in _DECIDED_BY_DATA and value == UNSET[name]


def read_toml(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    try:
        return tomli.loads(read_text(path))
    except tomli.TOMLDecodeError as error:
        raise InputError(f"{path}: {error}") from None
