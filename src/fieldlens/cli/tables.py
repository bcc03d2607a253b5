"""Scores, laid out for a terminal."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Column, Table

from fieldlens.evaluation import Evaluation
from fieldlens.evaluation.scores import COLUMNS, HEADLINE, format_metric


def print_evaluation(evaluation: Evaluation) -> None:
    scores = evaluation.scores
    left_out = f", less {evaluation.left_out} trained on" if evaluation.left_out else ""
    print(
        f"{len(scores.outcomes)} images ({evaluation.split}{left_out}), "
        f"threshold {scores.threshold:.2f}, {evaluation.engine}"
    )
    print_table(
        ["", *COLUMNS.values()],
        (
            [name, *(format_metric(getattr(metrics, key)) for key in COLUMNS)]
            for name, metrics in scores.rows()
        ),
    )
    cells = [list(map(str, row)) for row in scores.confusion.tolist()]
    cells[-1][-1] = ""
    print_table(
        ["labelled \\ found", *scores.names, "missed"],
        ([name, *row] for name, row in zip([*scores.names, "false alarm"], cells, strict=True)),
    )
    print(
        f"\ncount error an image: {scores.count_mae:.2f} (bias {scores.count_bias:+.2f}), "
        f"of {scores.counts[:, 0].mean():.1f} objects"
    )
    if evaluation.conditions:
        print_table(
            ["weather", "strength", *(COLUMNS[key] for key in HEADLINE), "count error"],
            (
                [
                    weather,
                    f"{strength:g}",
                    *(format_metric(getattr(under.overall, key)) for key in HEADLINE),
                    f"{under.count_mae:.2f}",
                ]
                for (weather, strength), under in evaluation.conditions.items()
            ),
        )


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    columns = (Column(text, justify="right" if n else "left") for n, text in enumerate(headings))
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 0, 0, 1))
    for row in rows:
        table.add_row(*row)
    print()
    # Never narrowed to the terminal, which would cut figures short.
    Console(markup=False, emoji=False, highlight=False, width=10_000).print(table)
