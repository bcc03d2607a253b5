"""The commands that work on data sets."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

import fieldlens
from fieldlens.cli import options

if TYPE_CHECKING:
    from fieldlens.datasets import Dataset

app = typer.Typer()

NewFolder = Annotated[Path, Option(help="A new or empty folder.")]


@app.command()
def check(
    data: options.Data,
    model: Annotated[Path | None, Option(help="Rank the labels that this model disputes.")] = None,
    out: Annotated[Path | None, Option(help="The HTML sheet; by default a temporary file.")] = None,
    as_json: options.AsJson = False,
) -> None:
    """Count what a data set holds, and find broken files, doubtful labels and leaks."""
    result = fieldlens.check(data, model=model, out=out)
    if as_json:
        print(json.dumps(result.as_json()))
    else:
        from fieldlens.cli.terminal import print_check

        print_check(result)
    raise typer.Exit(int(result.has_faults))


@app.command()
def convert(
    data: options.Data,
    to: Annotated[str, Option(help="yolo, voc, coco or labelme.")],
    out: NewFolder,
) -> None:
    """Write a data set in another label format."""
    _finish(fieldlens.convert(data, out, to=to), out)


@app.command()
def split(
    data: options.Data,
    out: NewFolder,
    ratios: Annotated[str, Option(help="train:val:test, or train:val.")] = "8:1:1",
    seed: Annotated[int, Option(help="Another seed gives another split.")] = 0,
    to: Annotated[str | None, Option(help="A label format; by default the data's own.")] = None,
) -> None:
    """Split a data set anew, keeping each source photo on one side."""
    _finish(fieldlens.split(data, out, ratios=ratios, seed=seed, to=to), out)


@app.command()
def fetch(
    name: Annotated[str, Argument(help="pear640 or apple-bbch81.")],
    out: NewFolder,
    mirror: Annotated[
        str, Option(envvar="FIELDLENS_MIRROR", help="A server that stands in for GitHub.")
    ] = "https://github.com",
) -> None:
    """Download a public data set, split by photo."""
    _finish(fieldlens.fetch(name, out, mirror=mirror), out)


def _finish(dataset: "Dataset", out: Path) -> None:
    from fieldlens.cli.terminal import print_splits

    print_splits(dataset)
    print(f"\nwritten: {out}")
    raise typer.Exit(1 if dataset.unreadable else 0)
