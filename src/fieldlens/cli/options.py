"""Options that several commands share."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from fieldlens.core.errors import InputError, needs_extra


def _load_plugins(files: list[Path] | None) -> None:
    for file in files or []:
        from fieldlens.zoo.parts import load_plugin

        with needs_extra("train"):
            load_plugin(file)


Data = Annotated[
    Path, Argument(help="A folder of labelled photos, a zip of one, or its index file.")
]
AsJson = Annotated[bool, Option("--json", help="Print one JSON value.")]
Conf = Annotated[float | None, Option(help="Score threshold; by default the model's own.")]
Scale = Annotated[float | None, Option(help="Resize photos by this; by default it is chosen.")]
Model = Annotated[
    Path | None, Option(help="A run folder or a model file; by default the shipped fruit.")
]
RunsOn = Annotated[str, Option(help="cpu, cuda or tensorrt; add :N for one of several GPUs.")]
Threads = Annotated[int | None, Option(help="Inference threads; by default one a core.")]
Cluster = Annotated[str | None, Option(help="The address of a Ray cluster to do the work.")]
Crop = Annotated[list[str] | None, Option(help="A class to protect; repeatable.")]
Epochs = Annotated[int | None, Option(help="Train for so many epochs, reproducibly.")]
Steps = Annotated[int | None, Option(help="Train for so many batches, reproducibly.")]
Size = Annotated[int | None, Option(help="Resize images to this long side.")]
Batch = Annotated[int | None, Option(help="Patches in a step.")]
Device = Annotated[str | None, Option(help="cpu, cuda, cuda:N or mps.")]
Changes = Annotated[list[str] | None, Option("--set", help="KEY=VALUE, repeatable.")]
Config = Annotated[Path | None, Option(help="A TOML file of such settings.")]
StartFrom = Annotated[
    Path | None, Option("--from", help="A run, fruit, or YOLOv8, YOLOX or Darknet weights.")
]
Plugins = Annotated[
    list[Path] | None,
    Option(
        "--plugin", callback=_load_plugins, help="A Python file with your own parts; repeatable."
    ),
]


def parse_changes(changes: list[str] | None) -> dict[str, str]:
    if bare := [change for change in changes or [] if "=" not in change]:
        raise InputError(f"--set takes KEY=VALUE, not {bare[0]!r}")
    return dict(change.split("=", 1) for change in changes or [])


@contextmanager
def resumable(how: str) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        typer.echo(f"stopped; {how} to continue", err=True)
        raise typer.Exit(1) from None
