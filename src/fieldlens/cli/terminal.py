"""Results, laid out for a terminal."""

from fieldlens.cli.table import print_table
from fieldlens.datasets import Dataset
from fieldlens.datasets.duplicates import leak_warning
from fieldlens.datasets.problems import by_kind, summary
from fieldlens.evaluation import Evaluation
from fieldlens.evaluation.scores import COLUMNS, HEADLINE, format_metric
from fieldlens.evaluation.weed_scores import WEED_COLUMNS, WeedEvaluation
from fieldlens.inspection import Check

_LISTED = 5


def print_evaluation(evaluation: Evaluation) -> None:
    scores = evaluation.scores
    left_out = f", less {evaluation.left_out} trained on" if evaluation.left_out else ""
    print(
        f"{len(scores.outcomes)} images ({evaluation.split}{left_out}), "
        f"threshold {scores.threshold:.2f}, {evaluation.engine}"
    )
    if scores.match == "centre":
        print("boxes are matched to labels by their centres")
    if scores.caveat:
        print(scores.caveat)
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


def print_weed_evaluation(evaluation: WeedEvaluation) -> None:
    print(
        f"{evaluation.images} images ({evaluation.split}), crops from the {evaluation.crops_from}"
    )
    if evaluation.leaking:
        print(leak_warning(evaluation.leaking, evaluation.images))

    def cell(key: str, value: float | None) -> str:
        if value is None:
            return "-"
        return f"{value:.1f}" if key == "milliseconds" else f"{value:.4f}"

    print_table(
        ["method", *WEED_COLUMNS.values()],
        (
            [name, *(cell(key, row[key]) for key in WEED_COLUMNS)]
            for name, row in evaluation.methods.items()
        ),
    )


def print_splits(dataset: Dataset) -> None:
    splits = dataset.counts_by_split()
    rows = [["images", *(str(split["images"]) for split in splits.values())]]
    rows += [
        [name, *(str(split["classes"][name]) for split in splits.values())]
        for name in dataset.names
    ]
    print_table(["", *splits], rows)


def print_check(check: Check) -> None:
    facts, sides = check.as_json(), check.side_percentiles
    print(f"{facts['images']} images, {facts['boxes']} boxes ({', '.join(facts['formats'])})")
    print_splits(check.dataset)
    if sides:
        print(
            f"\nbox sides: median {sides[50]:g} px, four in five from {sides[10]:g} to "
            f"{sides[90]:g}; {check.tiny_share:.1%} tiny (under 0.1% of the image)"
        )
    print("\ntrain will choose:", *check.plan, sep="\n  ")
    for some in by_kind(check.dataset.problems).values():
        print(f"\n{'fault' if some[0].is_fault else 'doubt'}: {summary(some, _LISTED)}")
    if check.leaks:
        pairs = (f"{first} and {second}: {why}" for first, second, why in check.leaks[:_LISTED])
        heading = f"pairs of images in different splits that share a source ({len(check.leaks)})"
        print(f"\nfault: {heading}; `fieldlens split` mends this:", *pairs, sep="\n  ")
    if check.suspects:
        lines = (f"{one.sample.name}: {one.reason}" for one in check.suspects[: 2 * _LISTED])
        print("\nlabels that the model disputes most:", *lines, sep="\n  ")
    print(f"\n{'faults found' if check.has_faults else 'no faults'}; sheet: {check.sheet}")
