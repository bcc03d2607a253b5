"""The commands that compare and examine models."""

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import fieldlens
from fieldlens.cli import options

app = typer.Typer()


@app.command()
def models(
    classes: Annotated[int, Option(help="Count parameters for so many classes.")] = 80,
    as_json: options.AsJson = False,
) -> None:
    """List the detectors, with their parameters and GFLOPs."""
    listings = fieldlens.list_models(classes)
    if as_json:
        print(json.dumps([listing._asdict() for listing in listings]))
        return
    from fieldlens.cli.table import print_table

    print_table(
        ["model", f"parameters, {classes} classes", "GFLOPs", "at px"],
        ([m.name, f"{m.parameters:,}", f"{m.gflops:.1f}", str(m.size)] for m in listings),
    )


@app.command()
def ablate(
    study: Annotated[
        str, Argument(help="orange, chestnut, mango, psyllid, vegetable, or a TOML file.")
    ],
    data: options.Data,
    out: Annotated[Path, Option(help="The study's folder; the same command resumes it.")],
    seeds: Annotated[int, Option(help="Runs of each row.")] = 3,
    epochs: options.Epochs = None,
    steps: options.Steps = None,
    size: options.Size = None,
    batch: options.Batch = None,
    start_from: options.StartFrom = None,
    device: options.Device = None,
    changes: options.Changes = None,
    config: options.Config = None,
    cluster: options.Cluster = None,
    _plugins: options.Plugins = None,
) -> None:
    """Train a study's rows over several seeds, and say which differences are real."""
    from fieldlens.cli.table import print_table

    with options.resumable("repeat the command"):
        result = fieldlens.ablate(
            study,
            data,
            out,
            seeds=seeds,
            epochs=epochs,
            steps=steps,
            size=size,
            batch=batch,
            start_from=start_from,
            settings=options.parse_changes(changes),
            config=config,
            device=device,
            cluster=cluster,
        )
    for table in result.findings.tables():
        print(f"\n{table.caption}")
        print_table(table.headings, table.rows)
    print("", *result.findings.method, f"results: {result.out / 'table.html'}", sep="\n")


@app.command()
def explain(
    images: Annotated[list[Path], Argument(help="Images, or folders to search.")],
    model: Annotated[list[Path], Option(help="A run, or weights that --from takes; repeatable.")],
    out: Annotated[Path, Option(help="The folder for the pictures.")],
    class_name: Annotated[str | None, Option("--class", help="By default all classes.")] = None,
    _plugins: options.Plugins = None,
) -> None:
    """Draw heat maps of where models find their evidence, side by side."""
    result = fieldlens.explain(images, model, out, class_name=class_name)
    print(f"pictures: {len(result.pictures)} in {out}")
    raise typer.Exit(1 if result.unreadable else 0)


@app.command()
def augment(
    data: options.Data,
    out: Annotated[Path, Option(help="A new folder for the copies.")],
    recipe: Annotated[str, Option(help="A model's or a paper's name.")] = "scout",
    count: Annotated[int | None, Option(help="Copies in all; by default one an image.")] = None,
    seed: Annotated[int, Option(help="The same seed gives the same copies.")] = 0,
    changes: options.Changes = None,
) -> None:
    """Write augmented copies of the training images, with a contact sheet."""
    settings = options.parse_changes(changes)
    copies = fieldlens.write_augmented(
        data, out, recipe=recipe, count=count, seed=seed, settings=settings
    )
    print(f"copies: {copies.count} in {copies.out}\nsheet:  {copies.sheet}")
