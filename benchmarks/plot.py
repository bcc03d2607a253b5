"""Draw docs/performance.svg from results.json."""

import json
from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure
from race import SEEDS

HERE = Path(__file__).parent
COLOURS = {"scout": "#1b7837", "scout-l": "#2166ac", "peer": "#b2182b"}


def draw(results: dict[str, dict]) -> Figure:
    figure = Figure(figsize=(9, 6.4), layout="constrained")
    for axes, crop in zip(figure.subplots(2, 2).flat, SEEDS, strict=True):
        for model, colour in COLOURS.items():
            points = {
                name.split()[1]: (point["median_ms"], point["ap50_95"])
                for name, point in results[f"race-{crop}-curve"].items()
                if name.split()[0] == model
            }
            if points:
                axes.plot(*zip(*points.values(), strict=True), "o-", color=colour, label=model)
            for side, place in points.items():
                axes.annotate(
                    side, place, (4, -11), textcoords="offset points", size=8, color=colour
                )
        axes.set(title=crop, xlabel="JPEG to boxes, median ms", ylabel="AP50-95")
        axes.set_xlim(0, 1.12 * axes.get_xlim()[1])
        axes.margins(y=0.15)
        axes.grid(alpha=0.3)
        axes.legend(frameon=False)
    return figure


if __name__ == "__main__":
    mpl.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "fieldlens"}
    figure = draw(json.loads((HERE / "results.json").read_text()))
    figure.savefig(HERE.parent / "docs/performance.svg", metadata={"Date": None})
