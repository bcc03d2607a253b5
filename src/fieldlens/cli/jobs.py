"""The commands that put a model to work."""

import json
import signal
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import fieldlens
from fieldlens.cli import options
from fieldlens.core.errors import InputError

app = typer.Typer()

# Not paths, which would lose the double slash of an address.
Sources = Annotated[
    list[str],
    Argument(help="Images, videos, GeoTIFFs, folders of them, a camera's number or a stream."),
]
Out = Annotated[Path, Option(help="The folder for the results; the same command resumes.")]
Pictures = Annotated[bool | None, Option(help="Draw on copies; the default, unless live.")]
Frames = Annotated[bool, Option("--frames", help="Take each folder as the frames of a video.")]
Seconds = Annotated[float | None, Option(help="End a live source after so long.")]
Cell = Annotated[float, Option(help="The side of a density raster's cells, in metres.")]
Jsonl = Annotated[bool, Option("--jsonl", help="Print a line of JSON for each image or frame.")]

_AGAIN = "repeat the command"


@app.command()
def detect(
    sources: Sources,
    out: Out,
    model: options.Model = None,
    conf: options.Conf = None,
    scale: options.Scale = None,
    labels: Annotated[
        list[str] | None, Option(help="Also write coco, yolo, voc or labelme labels; repeatable.")
    ] = None,
    pictures: Pictures = None,
    frames: Frames = False,
    seconds: Seconds = None,
    cell: Cell = 1.0,
    jsonl: Jsonl = False,
    device: options.RunsOn = "cpu",
    threads: options.Threads = None,
    cluster: options.Cluster = None,
) -> None:
    """Find and count objects in photos, videos and mosaics."""
    with options.resumable(_AGAIN), _stoppable():
        batch = fieldlens.detect(
            sources,
            model,
            out,
            conf=conf,
            scale=scale,
            labels=labels or (),
            pictures=pictures,
            frames=frames,
            seconds=seconds,
            cell=cell,
            on_line=partial(print, flush=True) if jsonl else None,
            device=device,
            threads=threads,
            cluster=cluster,
        )
    skipped = f" ({len(batch.unreadable)} more could not be read)" if batch.unreadable else ""
    lines = [f"images:  {batch.images}{skipped}", f"found:   {_listed(batch.counts)}"]
    if batch.unfamiliar is None:
        lines.append("doubt:   this model's file cannot tell which photos are unfamiliar")
    elif batch.unfamiliar:
        lines.append(
            f"doubt:   {len(batch.unfamiliar)} unfamiliar, such as {batch.unfamiliar[0]}: unlike "
            f"the training photos, so check their boxes (photos.csv)"
        )
    print(*lines, f"results: {batch.out}", sep="\n", file=sys.stderr if jsonl else sys.stdout)
    raise typer.Exit(1 if batch.unreadable else 0)


# Further arguments are refused here, since the parser's own message would quote a password.
@app.command(context_settings={"allow_extra_args": True})
def count(
    context: typer.Context,
    source: Annotated[
        str, Argument(help="A video, a folder of frames, a camera's number or a stream.")
    ],
    model: options.Model = None,
    out: Annotated[Path | None, Option(help="A folder for the tracks.")] = None,
    video: Annotated[bool, Option("--video", help="Also write a drawn video there.")] = False,
    conf: options.Conf = None,
    scale: options.Scale = None,
    seconds: Seconds = None,
    device: options.RunsOn = "cpu",
    threads: options.Threads = None,
    as_json: options.AsJson = False,
) -> None:
    """Count each object in a video once."""
    if context.args:
        raise InputError("count takes one source")
    with _stoppable():
        result = fieldlens.count(
            source,
            model,
            out,
            conf=conf,
            scale=scale,
            video=video,
            seconds=seconds,
            device=device,
            threads=threads,
        )
    if as_json:
        print(json.dumps(asdict(result)))
    else:
        gaps = "" if result.complete else ", with gaps where the source was lost"
        print(f"frames:  {result.frames}{gaps}\ncounted: {_listed(result.classes)}")
        print(f"total:   {result.total}" + (f"\nresults: {out}" if out else ""))
    raise typer.Exit(0 if result.complete else 1)


@app.command()
def estimate(
    sources: Annotated[list[str], Argument(help="Photos, GeoTIFFs, or folders of them.")],
    out: Annotated[Path, Option(help="The folder for the patches and the sheet to fill in.")],
    model: options.Model = None,
    patches: Annotated[int, Option(help="How many to check; raise it later for more.")] = 40,
    seed: Annotated[int, Option(help="Seeds which are drawn.")] = 0,
    precision: Annotated[float, Option(help="The wanted range, as a share of the total.")] = 0.1,
    only: Annotated[str | None, Option("--class", help="Count this class alone.")] = None,
    harvest: Annotated[Path | None, Option(help="A CSV of tree,harvested, for yield.")] = None,
    scale: options.Scale = None,
    as_json: options.AsJson = False,
) -> None:
    """Total the objects with a 95% range, from your own counts of a few patches."""
    from fieldlens.cli.totals import print_estimate

    with options.resumable(_AGAIN), _stoppable():
        result = fieldlens.estimate(
            sources,
            model,
            out,
            patches=patches,
            seed=seed,
            precision=precision,
            only=only,
            harvest=harvest,
            scale=scale,
        )
    if as_json:
        print(json.dumps(result.as_json()))
    else:
        print_estimate(result, precision)


@app.command()
def weeds(
    sources: Sources,
    model: Annotated[Path, Option(help="A run folder or a model file that finds the crop.")],
    out: Out,
    crop: options.Crop = None,
    method: Annotated[str, Option(help="seeded, paper, green, hue, lab-a or k-means.")] = "seeded",
    conf: Annotated[float | None, Option(help="Spare crops from this score.")] = None,
    scale: options.Scale = None,
    margin: Annotated[float | None, Option(help="Spared around a crop, as a share of it.")] = None,
    min_area: Annotated[float | None, Option(help="The smallest weed, in pixels.")] = None,
    fallow: Annotated[
        bool, Option("--fallow", help="Nothing is sown: weed where no crop is recognised too.")
    ] = False,
    mm_per_px: Annotated[float | None, Option(help="The ground scale, for millimetres.")] = None,
    nozzles: Annotated[int | None, Option(help="Columns of a spray grid.")] = None,
    rows: Annotated[int, Option(help="Its rows.")] = 1,
    masks: Annotated[bool | None, Option(help="Write masks; the default, unless live.")] = None,
    pictures: Pictures = None,
    frames: Frames = False,
    seconds: Seconds = None,
    cell: Cell = 1.0,
    jsonl: Jsonl = False,
) -> None:
    """Map the vegetation that is surely not the crop."""
    from fieldlens.weed_maps.recognition import NO_CROP, OTHER_CROP

    with options.resumable(_AGAIN), _stoppable():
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
            fallow=fallow,
            mm_per_px=mm_per_px,
            nozzles=nozzles,
            rows=rows,
            masks=masks,
            pictures=pictures,
            frames=frames,
            seconds=seconds,
            cell=cell,
            on_line=partial(print, flush=True) if jsonl else None,
        )
    unread = f" ({len(batch.unreadable)} files could not be read whole)" if batch.unreadable else ""
    images = max(1, batch.images)
    lines = [
        f"images:  {batch.images}{unread}",
        f"weeds:   {batch.cover_sum / images:.1%} of the ground, in {batch.weeds} targets",
        f"unknown: {batch.unknown_cover_sum / images:.1%} of the ground, which is not sprayed",
        *(f"         {reason}: {count} images" for reason, count in batch.unknown.most_common()),
    ]
    if not batch.weeds and not fallow and batch.unknown.keys() & {NO_CROP, OTHER_CROP}:
        lines.append("         use a model of this crop, or --fallow where nothing is sown")
    print(*lines, f"results: {out}", sep="\n", file=sys.stderr if jsonl else sys.stdout)
    raise typer.Exit(1 if batch.unreadable else 0)


def _listed(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{name} {count}" for name, count in counts.items())


@contextmanager
def _stoppable() -> Iterator[None]:
    """A service manager's stop ends the job as Ctrl-C does, with its files whole."""
    stops = [getattr(signal, name) for name in ("SIGTERM", "SIGBREAK") if hasattr(signal, name)]
    before = {stop: signal.signal(stop, signal.default_int_handler) for stop in stops}
    try:
        yield
    finally:
        for stop, handler in before.items():
            signal.signal(stop, handler)
