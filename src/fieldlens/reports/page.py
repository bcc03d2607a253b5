"""A training's report: one HTML file that needs nothing else."""

from collections.abc import Mapping, Sequence

from fieldlens.core.pages import render
from fieldlens.evaluation import Scores
from fieldlens.evaluation.scores import COLUMNS, format_metric
from fieldlens.reports.gallery import worst_false_alarms, worst_misses
from fieldlens.reports.plots import History, draw_plots


def training_report(
    title: str,
    scores: Scores,
    history: History,
    facts: Mapping[str, object],
    departures: Sequence[str],
) -> str:
    return render(
        "reports",
        "report.html",
        metric=format_metric,
        title=title,
        scores=scores,
        columns=COLUMNS,
        last=history[-1],
        plots=draw_plots(scores, history),
        galleries={
            "Largest misses": worst_misses(scores),
            "Most confident false alarms": worst_false_alarms(scores),
        },
        facts=facts,
        departures=departures,
    )
