"""Each command parses its options, calls one public function and prints the result."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import fieldlens
from fieldlens.core.errors import InputError

app = typer.Typer(
    help="Find fruit, pests, crops and weeds in field photos.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Data = Annotated[Path, Argument(help="A folder with YOLO or VOC labels, or its data.yaml.")]
ModelPath = Annotated[Path, Option(help="A run folder or a model file.")]
Conf = Annotated[float | None, Option(help="Score threshold; by default the model's own.")]
Scale = Annotated[float | None, Option(help="Resize photos by this; by default it is chosen.")]


@app.command()
def demo(
    out: Annotated[Path, Option(help="Where to put everything.")] = Path("fieldlens-demo"),
    minutes: Annotated[float, Option(help="How long to train.")] = 1.0,
) -> None:
    """Draw orchard scenes, train on them and detect."""
    from fieldlens.cli.tables import print_evaluation

    result = fieldlens.demo(out, minutes=minutes)
    print_evaluation(result.evaluation)
    print(f"pictures: {result.pictures}\nreport:   {result.run.report}")


@app.command()
def train(
    data: Data,
    out: Annotated[Path, Option(help="The run folder to write.")],
    model: Annotated[str | None, Option(help="Which detector; by default scout.")] = None,
    minutes: Annotated[float | None, Option(help="Train for this much wall time.")] = None,
    epochs: Annotated[int | None, Option(help="Train for so many epochs, reproducibly.")] = None,
    seed: Annotated[int | None, Option(help="Seeds weights and crops; by default 0.")] = None,
    start_from: Annotated[Path | None, Option("--from", help="Start from this run.")] = None,
    resume: Annotated[bool, Option("--resume", help="Continue the stopped run.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an existing run.")] = False,
    size: Annotated[int | None, Option(help="Resize images to this long side.")] = None,
    batch: Annotated[int | None, Option(help="Crops in a step.")] = None,
    device: Annotated[str | None, Option(help="cpu, cuda, cuda:N or mps.")] = None,
    changes: Annotated[list[str] | None, Option("--set", help="KEY=VALUE, repeatable.")] = None,
    config: Annotated[Path | None, Option(help="A TOML file of such settings.")] = None,
) -> None:
    """Train a detector on labelled photos."""
    if bare := [change for change in changes or [] if "=" not in change]:
        raise InputError(f"--set takes KEY=VALUE, not {bare[0]!r}")
    try:
        run = fieldlens.train(
            data,
            out,
            model=model,
            minutes=minutes,
            epochs=epochs,
            seed=seed,
            size=size,
            batch=batch,
            start_from=start_from,
            settings=dict(change.split("=", 1) for change in changes or []),
            config=config,
            device=device,
            resume=resume,
            overwrite=overwrite,
        )
    except KeyboardInterrupt:
        print("stopped; add --resume to the same command to continue", file=sys.stderr)
        raise typer.Exit(1) from None
    scores = run.scores
    print(
        f"validation: AP50 {scores['ap50']:.3f}, AP50-95 {scores['ap50_95']:.3f}, "
        f"threshold {scores['threshold']:.2f}\nmodel:  {run.model_file}\nreport: {run.report}"
    )


@app.command("eval")
def evaluate(
    data: Data,
    model: ModelPath,
    split: Annotated[str | None, Option(help="By default test, else val, else all.")] = None,
    conf: Conf = None,
    scale: Scale = None,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Score a model on labelled photos that it was not trained on."""
    result = fieldlens.evaluate(data, model, split=split, conf=conf, scale=scale)
    if as_json:
        print(json.dumps(result.as_json()))
    else:
        from fieldlens.cli.tables import print_evaluation

        print_evaluation(result)
    raise typer.Exit(1 if result.unreadable else 0)


@app.command()
def detect(
    sources: Annotated[list[Path], Argument(help="Images, or folders to search.")],
    model: ModelPath,
    out: Annotated[Path, Option(help="The folder for the results.")],
    conf: Conf = None,
    scale: Scale = None,
    labels: Annotated[
        list[str] | None, Option(help="Also write coco, yolo, voc or labelme labels; repeatable.")
    ] = None,
    pictures: Annotated[bool, Option(help="Draw the detections on copies of the photos.")] = True,
    device: Annotated[str, Option(help="cpu, cuda or cuda:N.")] = "cpu",
    threads: Annotated[int | None, Option(help="Inference threads; by default one a core.")] = None,
) -> None:
    """Find and count objects in photos."""
    batch = fieldlens.detect(
        sources,
        model,
        out,
        conf=conf,
        scale=scale,
        labels=labels or (),
        pictures=pictures,
        device=device,
        threads=threads,
    )
    counts = ", ".join(f"{name} {count}" for name, count in batch.counts.items())
    skipped = f" ({len(batch.unreadable)} more could not be read)" if batch.unreadable else ""
    print(f"images:  {batch.images}{skipped}\nfound:   {counts}\nresults: {batch.out}")
    raise typer.Exit(1 if batch.unreadable else 0)
