"""Progress on standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_SECONDS_BETWEEN_LINES = 15


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[float, str], None]]:
    """Give a function that takes the share done and a note. A log file gets occasional lines."""
    if not sys.stderr.isatty():
        yield _line_printer(title)
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

    columns = title, BarColumn(), TimeRemainingColumn(), TextColumn("left  {task.description}")
    with Progress(*columns, console=Console(stderr=True), refresh_per_second=2) as bar:
        task = bar.add_task("", total=1)
        yield lambda done, note: bar.update(task, completed=done, description=note)


def _line_printer(title: str) -> Callable[[float, str], None]:
    last_time, last_done = time.monotonic(), None

    def report(done: float, note: str) -> None:
        nonlocal last_time, last_done
        last_done = done if last_done is None else last_done
        elapsed = time.monotonic() - last_time
        if elapsed >= _SECONDS_BETWEEN_LINES and done > last_done:
            minutes, seconds = divmod(round(elapsed * max(0, 1 - done) / (done - last_done)), 60)
            print(f"{title} {done:4.0%}  {minutes}:{seconds:02} left  {note}", file=sys.stderr)
            last_time, last_done = time.monotonic(), done

    return report
