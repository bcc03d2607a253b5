"""A table in the terminal."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Column, Table


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    columns = (Column(text, justify="right" if n else "left") for n, text in enumerate(headings))
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 0, 0, 1))
    for row in rows:
        table.add_row(*row)
    print()
    # Never narrowed to the terminal, which would cut figures short.
    Console(markup=False, emoji=False, highlight=False, width=10_000).print(table)
