"""Write a study's tables, curves and pictures."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from fieldlens.core.files import csv_rows, make_folder, write_atomically
from fieldlens.core.pages import render
from fieldlens.datasets import Sample
from fieldlens.evaluation.scores import HEADLINE
from fieldlens.reports.disagreements import draw_disagreements
from fieldlens.reports.plots import overlaid_curves
from fieldlens.reports.tables import as_latex, as_markdown
from fieldlens.research.findings import Findings

SEEDS = "seeds.csv"

_PICTURE = "detections/row{}.jpg"
_PICTURE_NOTE = (
    "Each picture has the baseline on the left, with the first seed, on the photos where the two "
    "differ most. A thick yellow box is an object that only that model found, a thin cyan one an "
    "object that both found, and a magenta one a false alarm."
)


def result_names(rows: int) -> list[str]:
    """The files that `publish` writes."""
    tables = [f"table.{suffix}" for suffix in ("html", "md", "tex", "csv")]
    curves = [f"curves.{suffix}" for suffix in ("svg", "png", "csv")]
    return [*tables, *curves, SEEDS, *(_PICTURE.format(row) for row in range(2, rows + 1))]


def publish(findings: Findings, samples: Sequence[Sample], folder: Path) -> None:
    make_folder(folder / "detections")
    tables, notes = findings.tables(), findings.method
    write_atomically(folder / "table.md", as_markdown(tables, notes))
    write_atomically(folder / "table.tex", as_latex(tables, notes))
    _write_csv(folder / "table.csv", list(findings.records()))

    trials = [(r.row.label, seed, t) for r in findings.rows for seed, t in enumerate(r.trials)]
    _write_csv(folder / SEEDS, [{"model": m, "seed": s, **t.figures} for m, s, t in trials])
    points = [{"model": m, "seed": s, **point} for m, s, t in trials for point in t.curve]
    _write_csv(folder / "curves.csv", points)
    curves = {
        r.row.label: np.array(
            [[[p[k] for k in ("epoch", *HEADLINE)] for p in t.curve] for t in r.trials]
        )
        for r in findings.rows
    }
    figures = overlaid_curves(curves)
    for suffix, content in figures.items():
        write_atomically(folder / f"curves.{suffix}", content)

    baseline, pictures = findings.rows[0], {}
    for number, result in enumerate(findings.rows[1:], 2):
        pair = {r.row.label: r.trials[0].boxes for r in (baseline, result)}
        pictures[result.row.label] = draw_disagreements(samples, pair)
        write_atomically(folder / _PICTURE.format(number), pictures[result.row.label])
    parts = {"tables": tables, "notes": notes, "curves": figures["svg"], "pictures": pictures}
    write_atomically(
        folder / "table.html", render("reports", "study.html", key=_PICTURE_NOTE, **parts)
    )


def _write_csv(path: Path, records: Sequence[Mapping[str, object]]) -> None:
    with csv_rows(path, records[0]) as add:
        for record in records:
            add(record.values())
