"""The command line. Heavy imports happen inside a command."""

import io
import logging
import sys

from fieldlens.cli.commands import app
from fieldlens.core.errors import InputError, TrainingError, is_out_of_memory

_OUT_OF_MEMORY = (
    "out of memory; close other programs, or ask for less at once, "
    "as with a lower --batch, --size, --scale or --threads"
)


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        # Looked up each time, since a progress bar puts its own stream there.
        print(prefix + record.getMessage(), file=sys.stderr)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a Windows pipe may lack a class name's script
        sys.stdout.reconfigure(errors="backslashreplace")
    log = logging.getLogger("fieldlens")
    log.handlers, log.propagate = [_Messages()], False
    log.setLevel(logging.INFO)
    try:
        app(prog_name="fieldlens")
    except Exception as error:
        if is_out_of_memory(error):
            print(f"error: {_OUT_OF_MEMORY}", file=sys.stderr)
            sys.exit(1)
        if not isinstance(error, InputError | TrainingError | OSError):
            raise
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError | PermissionError) else 1)
