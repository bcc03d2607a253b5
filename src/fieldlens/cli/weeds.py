"""The `weeds` command."""

import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import fieldlens
from fieldlens.cli import options

app = typer.Typer()


@app.command()
def weeds(
    sources: Annotated[list[Path], Argument(help="Images, videos, or folders to search.")],
    model: Annotated[Path, Option(help="A run folder or a model file that finds the crop.")],
    out: Annotated[Path, Option(help="The folder for the results.")],
    crop: options.Crop = None,
    method: Annotated[str, Option(help="seeded, paper, green, hue, lab-a or k-means.")] = "seeded",
    conf: Annotated[float | None, Option(help="Spare crops from this score.")] = None,
    scale: options.Scale = None,
    margin: Annotated[float | None, Option(help="Spared around a crop, as a share of it.")] = None,
    min_area: Annotated[float | None, Option(help="The smallest weed, in pixels.")] = None,
    mm_per_px: Annotated[float | None, Option(help="The ground scale, for millimetres.")] = None,
    nozzles: Annotated[int | None, Option(help="Columns of a spray grid.")] = None,
    rows: Annotated[int, Option(help="Its rows.")] = 1,
    masks: Annotated[bool, Option(help="Write a mask for each image.")] = True,
    pictures: Annotated[bool, Option(help="Draw the weeds on copies of the photos.")] = True,
    jsonl: Annotated[bool, Option("--jsonl", help="Print a line of JSON for each image.")] = False,
) -> None:
    """Map everything green that is not the crop."""
    batch = fieldlens.weeds(
        sources,
        model,
        out,
        crop=crop or (),
        method=method,
        conf=conf,
        scale=scale,
        margin=margin,
        min_area=min_area,
        mm_per_px=mm_per_px,
        nozzles=nozzles,
        rows=rows,
        masks=masks,
        pictures=pictures,
        on_line=partial(print, flush=True) if jsonl else None,
    )
    unread = f" ({len(batch.unreadable)} files could not be read whole)" if batch.unreadable else ""
    cover = batch.cover_sum / max(1, batch.images)
    print(
        f"images:  {batch.images}{unread}\nweeds:   {batch.weeds}, covering {cover:.1%}\n"
        f"no crop: {batch.without_crop} images, where every plant counts as weed\nresults: {out}",
        file=sys.stderr if jsonl else sys.stdout,
    )
    raise typer.Exit(1 if batch.unreadable else 0)
