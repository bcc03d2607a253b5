"""Tables of text, for a README or a paper."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

TICK = "✓"

_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "±": r"$\pm$",
    TICK: r"\checkmark{}",
}


class Table(NamedTuple):
    caption: str
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]


def as_markdown(tables: Iterable[Table], notes: Iterable[str]) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"([\\|*_`<>\[\]#&~$])", r"\\\1", " ".join(text.split()))

    def line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(map(escaped, cells))} |\n"

    parts = [
        f"{escaped(table.caption)}:\n\n{line(table.headings)}{'|---' * len(table.headings)}|\n"
        + "".join(map(line, table.rows))
        for table in tables
    ]
    return "\n".join([*parts, "".join(f"- {escaped(note)}\n" for note in notes)])


def as_latex(tables: Iterable[Table], notes: Iterable[str]) -> str:
    def escaped(text: str) -> str:
        return " ".join(text.split()).translate(str.maketrans(_LATEX))

    def line(cells: Iterable[str]) -> str:
        return " & ".join(map(escaped, cells)) + r" \\"

    lines = [r"% Needs \usepackage{amssymb,booktabs,graphicx}"]
    for table in tables:
        lines += [
            r"\begin{table}",
            rf"\caption{{{escaped(table.caption)}}}",
            r"\resizebox{\linewidth}{!}{%",
            rf"\begin{{tabular}}{{l{'c' * (len(table.headings) - 1)}}}",
            r"\toprule",
            line(table.headings),
            r"\midrule",
            *map(line, table.rows),
            r"\bottomrule",
            r"\end{tabular}}",
            r"\end{table}",
        ]
    return "\n".join([*lines, *map(escaped, notes), ""])
