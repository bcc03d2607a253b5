"""The `serve` command."""

import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

import fieldlens
from fieldlens.cli import options

app = typer.Typer()


@app.command()
def serve(
    model: Annotated[
        list[Path] | None, Option(help="A run or a model file; repeatable. By default fruit.")
    ] = None,
    host: Annotated[str, Option(help="0.0.0.0 lets phones in, with a token.")] = "127.0.0.1",
    port: Annotated[int, Option(help="0 takes any free one.")] = 8000,
    token: Annotated[
        str | None, Option(envvar="FIELDLENS_TOKEN", help="By default made up, where needed.")
    ] = None,
    allow_host: Annotated[
        list[str] | None, Option(help="Another name that it is reached by; repeatable.")
    ] = None,
    max_megabytes: Annotated[float, Option(help="The largest upload.")] = 64,
    max_megapixels: Annotated[float, Option(help="The largest photo.")] = 110,
    max_requests: Annotated[int, Option(help="More photos at once get status 503.")] = 64,
    device: options.RunsOn = "cpu",
    browser: Annotated[bool, Option(help="Open the page, when run from a terminal.")] = True,
) -> None:
    """Serve a web page that counts, and the HTTP API under it."""

    def announce(address: str) -> None:
        print(address, flush=True)
        typer.echo("serving; Ctrl-C stops", err=True)
        # Not with a token, which other users could read in the browser's command line.
        if browser and sys.stdout.isatty() and "#" not in address:
            typer.launch(address)

    fieldlens.serve(
        model or (),
        host=host,
        port=port,
        token=token,
        allowed_hosts=allow_host or (),
        max_megabytes=max_megabytes,
        max_megapixels=max_megapixels,
        max_requests=max_requests,
        device=device,
        on_ready=announce,
    )
