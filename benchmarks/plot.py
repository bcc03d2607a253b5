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
    crops = [crop for crop in SEEDS if f"race-{crop}-curve" in results]
    for place, crop in enumerate(crops, start=1):
        axes = figure.add_subplot(2, 2, place)
        for model, colour in COLOURS.items():
            points = {
                name.split()[1]: (point["median_ms"], point["ap50_95"])
                for name, point in results[f"race-{crop}-curve"].items()
                if name.split()[0] == model
            }
            if points:
                axes.plot(*zip(*points.values(), strict=True), "o-", color=colour, label=model)
            for side, point in points.items():
                axes.annotate(
                    side, point, (4, -11), textcoords="offset points", size=8, color=colour
                )
        axes.set(title=crop, xlabel="JPEG to boxes, median ms", ylabel="AP50-95")
        axes.set_xlim(0, 1.12 * axes.get_xlim()[1])
        axes.margins(y=0.15)
        axes.grid(alpha=0.3)
        axes.legend(frameon=False, loc="lower right")
    return figure


if __name__ == "__main__":
    mpl.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "fieldlens"}
    figure = draw(json.loads((HERE / "results.json").read_text()))
    figure.savefig(HERE.parent / "docs/performance.svg", metadata={"Date": None})
