"""A study's results, as tables and plain sentences."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from fieldlens.evaluation.scores import HEADLINE
from fieldlens.networks.cost import Cost
from fieldlens.reports.tables import TICK, Table
from fieldlens.research.statistics import CONFIDENCE, Estimate, estimate, paired_difference
from fieldlens.research.trials import Trial
from fieldlens.zoo.studies import Row

_SHORT = dict(zip(HEADLINE, ("P", "R", "AP50", "AP50-95"), strict=True))


@dataclass(frozen=True)
class RowResult:
    row: Row
    trials: list[Trial]
    """One for each seed."""
    cost: Cost
    megabytes: float
    fps: float

    def values(self, metric: str) -> list[float]:
        return [trial.figures[metric] for trial in self.trials]

    @property
    def best_epoch(self) -> float:
        return estimate([trial.best_epoch for trial in self.trials]).mean


@dataclass(frozen=True)
class Findings:
    switches: Sequence[str]
    rows: Sequence[RowResult]
    """The baseline first."""
    method: Sequence[str]

    def difference(self, result: RowResult, metric: str) -> Estimate:
        return paired_difference(result.values(metric), self.rows[0].values(metric))

    def tables(self) -> list[Table]:
        costs = "Best epoch", "Parameters", "GFLOPs", "MB", "FPS"
        results = Table(
            "Mean ± standard deviation over seeds",
            ["Model", *self.switches, *_SHORT.values(), *costs],
            [
                [
                    r.row.label,
                    *(TICK if name in r.row.switches else "" for name in self.switches),
                    *(_with_spread(estimate(r.values(metric))) for metric in HEADLINE),
                    f"{r.best_epoch:.1f}",
                    f"{r.cost.parameters:,}",
                    *(f"{value:.1f}" for value in (r.cost.gflops, r.megabytes, r.fps)),
                ]
                for r in self.rows
            ],
        )
        differences = Table(
            f"Paired difference from {self.rows[0].row.label}, with its {CONFIDENCE:.0%} interval",
            ["Model", *_SHORT.values(), "AP50-95 is"],
            [
                [
                    r.row.label,
                    *(_with_interval(self.difference(r, metric)) for metric in HEADLINE),
                    verdict(self.difference(r, "ap50_95")),
                ]
                for r in self.rows[1:]
            ],
        )
        return [results, differences]

    def records(self) -> Iterator[dict[str, object]]:
        """The same figures, one number to a cell."""
        for result in self.rows:
            record: dict[str, object] = {"model": result.row.label}
            record |= {f"with {name}": int(name in result.row.switches) for name in self.switches}
            for metric in HEADLINE:
                own, gap = estimate(result.values(metric)), self.difference(result, metric)
                numbers = {"": own.mean, "_sd": own.deviation, "_difference": gap.mean}
                numbers |= {"_low": gap.mean - gap.margin, "_high": gap.mean + gap.margin}
                record |= {
                    metric + k: "" if math.isnan(v) else round(v, 5) for k, v in numbers.items()
                }
            is_baseline = result is self.rows[0]
            yield record | {
                "verdict": "" if is_baseline else verdict(self.difference(result, "ap50_95")),
                "leaking_images": result.trials[0].leaking,
                "best_epoch": round(result.best_epoch, 1),
                "parameters": result.cost.parameters,
                "gflops": round(result.cost.gflops, 2),
                "megabytes": round(result.megabytes, 2),
                "fps": round(result.fps, 1),
            }


def verdict(difference: Estimate) -> str:
    if math.isnan(difference.margin):
        return "unknown: one seed shows no noise"
    if not difference.is_beyond_noise:
        return "within the noise"
    return "better" if difference.mean > 0 else "worse"


def _with_spread(value: Estimate) -> str:
    spread = "" if math.isnan(value.deviation) else f" ± {value.deviation:.3f}"
    return f"{value.mean:.3f}{spread}"


def _with_interval(value: Estimate) -> str:
    low, high = value.mean - value.margin, value.mean + value.margin
    return f"{value.mean:+.3f}" + ("" if math.isnan(low) else f" ({low:+.3f}, {high:+.3f})")
