"""`serve`: load the models, listen, and say where."""

import re
import secrets
import socket
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress

import uvicorn

from fieldlens.core.errors import InputError
from fieldlens.core.files import PathLike, as_list
from fieldlens.runtime import Model, load
from fieldlens.runtime.model_file import SHIPPED
from fieldlens.server.app import create_app
from fieldlens.server.guard import parse_address
from fieldlens.server.intake import Limits

_TOKEN = re.compile(r"[\w.~-]{12,}", re.ASCII)


def serve(
    models: PathLike | Iterable[PathLike] = (),
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    token: str | None = None,
    allowed_hosts: Sequence[str] = (),
    max_megabytes: float = Limits.megabytes,
    max_megapixels: float = Limits.megapixels,
    max_requests: int = Limits.requests,
    device: str = "cpu",
    on_ready: Callable[[str], None] = print,
) -> None:
    """Serve the page and the API until Ctrl-C. With no `models`, the shipped `fruit`.

    If other machines can reach it, by `host` or through a proxy in `allowed_hosts`, a token is
    required, and made up if none is given. `on_ready` gets the page's address, token included.
    """
    limits = Limits(max_megabytes, max_megapixels, max_requests)
    if token and not _TOKEN.fullmatch(token):
        raise InputError("a token has 12 or more letters, digits, dots, dashes or underscores")
    loaded = _by_name([load(model, device=device) for model in as_list(models) or [SHIPPED]])
    with _listen(host, port) as listener:
        address, port = listener.getsockname()[:2]
        bound = parse_address(address)
        is_private = bool(bound and bound.is_loopback) and not allowed_hosts
        token = token or (None if is_private else secrets.token_urlsafe(16))
        machine = socket.gethostname().removesuffix(".local")
        names = [] if is_private else [host, machine, f"{machine}.local", *allowed_hosts]
        app = create_app(loaded, token=token, hosts=names, limits=limits)
        shown = f"{machine}.local" if bound and bound.is_unspecified else address
        # After the #, which a browser keeps out of its requests and so out of every log.
        fragment = f"#token={token}" if token else ""
        if ":" in shown:
            shown = f"[{shown}]"
        on_ready(f"http://{shown}:{port}/{fragment}")
        config = uvicorn.Config(app, log_level="warning", ws="none", server_header=False)
        with suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([listener])


def _by_name(models: Sequence[Model]) -> Mapping[str, Model]:
    """By its folder or file alone, since clients are told no path."""
    named: dict[str, Model] = {}
    for model in models:
        assert model.path
        path = model.path.resolve()
        name = base = path.parent.name if path.stem in ("model", "model-int8") else path.stem
        for number in range(2, len(models) + 1):
            name = f"{base}-{number}" if name in named else name
        named[name] = model
    return named


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=1024)
    except (OSError, OverflowError) as error:
        raise InputError(f"cannot listen on {host}:{port} ({error}); try another --port") from None
    # Connections inherit this. Without it, each answer's body waits 40 ms behind its header.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
