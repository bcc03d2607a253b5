"""The plots of a training and of a study."""

import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import get_font_names

from fieldlens.core.arrays import Floats
from fieldlens.evaluation import Scores
from fieldlens.evaluation.average_precision import RECALL_LEVELS
from fieldlens.evaluation.confidence import CONFIDENCES, confidence_curves
from fieldlens.evaluation.scores import COLUMNS, HEADLINE

History = Sequence[Mapping[str, float]]

_STYLE: Any = {
    "svg.fonttype": "none",  # the browser draws the text, so it has every script's glyphs
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "legend.frameon": False,
}
_CHINESE_FONTS = {"Microsoft YaHei", "Heiti TC", "Noto Sans CJK JP", "WenQuanYi Micro Hei"}
_METRICS = {key: COLUMNS[key] for key in HEADLINE}
_MAX_LEGEND_ENTRIES = 12


def draw_plots(scores: Scores, history: History) -> dict[str, bytes]:
    """Each plot under its title."""
    plots: dict[str, bytes] = {}

    @contextmanager
    def plot(title: str, **properties: Any) -> Iterator[Axes]:
        figure, svg = Figure((4.8, 3.2)), io.BytesIO()
        figure.subplots_adjust(0.12, 0.14, 0.97, 0.97)
        axes = figure.subplots()
        yield axes
        axes.set(**properties)
        if 0 < len(axes.lines) <= _MAX_LEGEND_ENTRIES:
            axes.legend(axes.lines, [str(line.get_label()) for line in axes.lines])
        figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Creator", "Date")))
        plots[title] = svg.getvalue()

    with _styled():
        with plot("Training loss", xlabel="minutes", ylim=(0, None)) as axes:
            terms = {key: key.removesuffix("_loss") for key in history[0] if key.endswith("_loss")}
            _against_time(axes, history, terms, marker="")
        from_zero = {"xlim": (0, None), "ylim": (0, 1.02)}
        with plot("Validation during training", xlabel="minutes", **from_zero) as axes:
            _against_time(axes, history, _METRICS, marker=".")
        unit_square = {"xlim": (0, 1), "ylim": (0, 1.02)}
        title = "Precision against recall at IoU 0.5"
        with plot(title, xlabel="recall", ylabel="precision", **unit_square) as axes:
            for name, precision in zip(scores.names, scores.precision_at_recall, strict=True):
                if not np.isnan(precision).all():
                    axes.plot(RECALL_LEVELS, precision, label=f"{name} {precision.mean():.3f}")
        with plot("Against confidence", xlabel="confidence", **unit_square) as axes:
            curves = confidence_curves(scores.outcomes)
            axes.plot(CONFIDENCES, curves.precision, label="precision")
            axes.plot(CONFIDENCES, curves.recall, label="recall")
            axes.plot(CONFIDENCES, curves.f1, label="F1")
            axes.axvline(scores.threshold, color="grey", linestyle=":", label="threshold")
    return plots


def overlaid_curves(curves: Mapping[str, Floats]) -> dict[str, bytes]:
    """One figure, by file suffix. A curve is `[seeds, validations, epoch and headline figures]`."""
    files = {}
    with _styled():
        figure = Figure((8, 6), layout="constrained")
        panels = figure.subplots(2, 2).ravel()
        for column, (axes, name) in enumerate(zip(panels, _METRICS.values(), strict=True), 1):
            for curve in curves.values():
                epochs, values = curve[0, :, 0], curve[..., column]
                (line,) = axes.plot(epochs, values.mean(axis=0), marker=".")
                band = values.min(axis=0), values.max(axis=0)
                axes.fill_between(epochs, *band, color=line.get_color(), alpha=0.15, linewidth=0)
            axes.set(xlabel="epoch", ylabel=name, xlim=(0, None))
        figure.legend(panels[0].lines, list(curves), loc="outside upper center", ncols=4)
        for suffix in ("svg", "png"):
            figure.savefig(content := io.BytesIO(), format=suffix, dpi=300)
            files[suffix] = content.getvalue()
    return files


@contextmanager
def _styled() -> Iterator[None]:
    # A PNG has no browser to find Chinese glyphs for it.
    fonts: Any = {"font.family": ["sans-serif", *sorted(_CHINESE_FONTS & set(get_font_names()))]}
    with matplotlib.rc_context(_STYLE | fonts), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def _against_time(axes: Axes, history: History, labels: Mapping[str, str], marker: str) -> None:
    for key, label in labels.items():
        rows = [row for row in history if key in row]
        minutes = [row["seconds"] / 60 for row in rows]
        axes.plot(minutes, [row[key] for row in rows], marker=marker, label=label)
