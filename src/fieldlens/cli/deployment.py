"""The commands that fit a model to a device."""

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import fieldlens
from fieldlens.cli import options

app = typer.Typer()


@app.command()
def export(
    model: Annotated[Path, Argument(help="A run folder, its model file, or fruit.")],
    out: Annotated[Path, Option(help="A new .onnx file, or a new folder for the other formats.")],
    format: Annotated[str, Option(help="onnx, openvino or ncnn.")] = "onnx",
    int8: Annotated[bool, Option("--int8", help="Quantise to 8-bit integers.")] = False,
    data: Annotated[Path | None, Option(help="Labelled photos; by default the run's.")] = None,
) -> None:
    """Write a model in another format, if it proves as accurate."""
    result = fieldlens.export(model, out, format=format, int8=int8, data=data)
    check = "its outputs match the float model's on a synthetic image; --data would score it"
    if result.images:
        check = (
            f"AP50-95 {result.ap50_95:.3f} on {result.images} images, where the float model has "
            f"{result.float_ap50_95:.3f}"
        )
    print(f"checked: {check} ({result.engine})\nwritten: {result.path}")


@app.command()
def bench(
    images: Annotated[list[Path] | None, Argument(help="By default a synthetic image.")] = None,
    model: Annotated[
        list[Path] | None, Option(help="A run or an export; repeatable. By default fruit.")
    ] = None,
    seconds: Annotated[float, Option(help="For each model and engine.")] = 3.0,
    device: options.RunsOn = "cpu",
    threads: options.Threads = None,
    as_json: options.AsJson = False,
) -> None:
    """Time models on every engine that this device has."""
    timings = fieldlens.bench(
        model or (), images or (), seconds=seconds, device=device, threads=threads
    )
    if as_json:
        print(json.dumps([timing._asdict() for timing in timings]))
        return
    from fieldlens.cli.table import print_table

    rows = [
        [t.model, t.engine, str(t.calls), f"{t.median_ms:.1f}", f"{t.p99_ms:.1f}"] for t in timings
    ]
    print_table(["model", "engine", "calls", "median ms", "99th percentile"], rows)
