"""Each command parses its options, calls one public function and prints the result."""

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

import fieldlens
from fieldlens.cli import data as data_commands
from fieldlens.cli import deployment, jobs, options, research, server
from fieldlens.core.errors import InputError

app = typer.Typer(
    help="Find fruit, pests, crops and weeds in field photos.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

app.add_typer(data_commands.app)
app.add_typer(research.app)
app.add_typer(jobs.app)
app.add_typer(server.app)
app.add_typer(deployment.app)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print(f"fieldlens {version('fieldlens')}")
        raise typer.Exit


@app.callback()
def _common_options(
    _version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command()
def demo(
    out: Annotated[Path, Option(help="Where to put everything.")] = Path("fieldlens-demo"),
    minutes: Annotated[float, Option(help="How long to train.")] = 1.0,
) -> None:
    """Draw orchard scenes, train on them and detect."""
    from fieldlens.cli.terminal import print_evaluation

    result = fieldlens.demo(out, minutes=minutes)
    print_evaluation(result.evaluation)
    print(f"pictures: {result.pictures}\nreport:   {result.run.report}")


@app.command()
def train(
    data: options.Data,
    out: Annotated[Path, Option(help="The run folder to write.")],
    model: Annotated[str | None, Option(help="A name from `models`; by default scout.")] = None,
    minutes: Annotated[float | None, Option(help="Train for this much wall time.")] = None,
    epochs: options.Epochs = None,
    steps: options.Steps = None,
    seed: Annotated[int | None, Option(help="Seeds weights and patches; by default 0.")] = None,
    start_from: options.StartFrom = None,
    resume: Annotated[bool, Option("--resume", help="Continue the stopped run.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an existing run.")] = False,
    size: options.Size = None,
    batch: options.Batch = None,
    device: options.Device = None,
    threads: Annotated[int | None, Option(help="CPU threads; by default one a core.")] = None,
    changes: options.Changes = None,
    config: options.Config = None,
    _plugins: options.Plugins = None,
) -> None:
    """Train a detector on labelled photos."""
    from fieldlens.datasets.duplicates import leak_warning
    from fieldlens.evaluation.counting import Trust

    with options.resumable("add --resume to the same command"):
        run = fieldlens.train(
            data,
            out,
            model=model,
            minutes=minutes,
            epochs=epochs,
            steps=steps,
            seed=seed,
            size=size,
            batch=batch,
            start_from=start_from,
            settings=options.parse_changes(changes),
            config=config,
            device=device,
            threads=threads,
            resume=resume,
            overwrite=overwrite,
        )
    from fieldlens.training.distributed import launched_group

    if not launched_group().is_main:
        return
    scores = run.scores
    if caveat := leak_warning(scores.get("leaking_images", 0), scores["images"]):
        print(caveat)
    by = " (by centres)" if scores.get("match") == "centre" else ""
    print(
        f"validation: AP50 {scores['ap50']:.3f}, AP50-95 {scores['ap50_95']:.3f}{by}, "
        f"threshold {scores['threshold']:.2f}"
    )
    if "trust" in scores:
        print(f"counts: {Trust(**scores['trust'])}")
    print(f"model:  {run.model_file}\nreport: {run.report}")


@app.command("eval")
def evaluate(
    data: options.Data,
    model: Annotated[Path | None, Option(help="A run folder, a model file or fruit.")] = None,
    predictions: Annotated[Path | None, Option(help="Or another tool's COCO results.")] = None,
    ids: Annotated[Path | None, Option(help="The COCO file whose ids those results use.")] = None,
    split: Annotated[str | None, Option(help="By default test, else val, else all.")] = None,
    conf: options.Conf = None,
    scale: options.Scale = None,
    match: Annotated[
        str | None, Option(help="iou, or centre, which is the default for points.")
    ] = None,
    weather: Annotated[
        list[str] | None, Option(help="Also score under rain, fog, glare, dusk or all; repeatable.")
    ] = None,
    strength: Annotated[list[float] | None, Option(help="Of it, from 0 to 1; repeatable.")] = None,
    weed_maps: Annotated[bool, Option("--weeds", help="Score weed maps against masks.")] = False,
    method: Annotated[list[str] | None, Option(help="Of `weeds`, or all; repeatable.")] = None,
    crop: options.Crop = None,
    as_json: options.AsJson = False,
) -> None:
    """Score a model on labelled photos that it was not trained on."""
    from fieldlens.cli.terminal import print_evaluation, print_weed_evaluation
    from fieldlens.evaluation.weed_scores import has_only_masks

    if weed_maps or method or crop or (data.is_dir() and has_only_masks(data)):
        if predictions or ids or weather or strength:
            raise InputError("--predictions and --weather score boxes, and not weed maps")
        mapping = {"crop": crop or (), "conf": conf, "scale": scale}
        maps = fieldlens.evaluate_weeds(
            data, model, methods=method or ["seeded"], split=split, **mapping
        )
        if as_json:
            print(json.dumps(maps.as_json()))
        else:
            print_weed_evaluation(maps)
        return
    result = fieldlens.evaluate(
        data,
        model,
        predictions=predictions,
        ids=ids,
        split=split,
        conf=conf,
        scale=scale,
        weather=weather or (),
        strengths=strength or (),
        match=match,
    )
    if as_json:
        print(json.dumps(result.as_json()))
    else:
        print_evaluation(result)
    raise typer.Exit(1 if result.unreadable else 0)
