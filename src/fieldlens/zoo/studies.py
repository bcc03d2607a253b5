"""Ablations and papers, as data."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from fieldlens.zoo.overrides import override
from fieldlens.zoo.specs import Spec

Changes = Mapping[str, Any]


@dataclass(frozen=True)
class Row:
    label: str
    switches: tuple[str, ...] = ()
    model: str | None = None
    """Another detector to compare with, in place of the study's own."""


@dataclass(frozen=True)
class Study:
    model: str
    switches: Mapping[str, Changes]
    rows: tuple[Row, ...]
    """The first is the baseline."""
    settings: Changes = field(default_factory=dict)
    """For every row of `model`."""

    def switched(self, spec: Spec, switches: Iterable[str]) -> Spec:
        for name in switches:
            spec = override(spec, self.switches[name])
        return spec


@dataclass(frozen=True)
class Paper:
    model: str
    """The name of the detector that has all the study's switches on."""
    citation: str
    study: Study

    def spec(self, baseline: Spec) -> Spec:
        return self.study.switched(override(baseline, self.study.settings), self.study.switches)
