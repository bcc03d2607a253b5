"""A training's report: one HTML file that needs nothing else."""

import base64
from collections.abc import Mapping, Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined

from fieldlens.evaluation import Scores
from fieldlens.evaluation.scores import COLUMNS, format_metric
from fieldlens.reports.gallery import worst_false_alarms, worst_misses
from fieldlens.reports.plots import History, draw_plots


def render(template: str, **content: object) -> str:
    environment = Environment(
        loader=PackageLoader("fieldlens.reports", "."), autoescape=True, undefined=StrictUndefined
    )
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    environment.filters["metric"] = format_metric
    return environment.get_template(template).render(content)


def training_report(
    title: str,
    scores: Scores,
    history: History,
    facts: Mapping[str, object],
    departures: Sequence[str],
) -> str:
    return render(
        "report.html",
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
