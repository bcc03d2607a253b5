"""Work spread over threads, in order and in bounded memory."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_thread_limit: int | None = None


def thread_limit() -> int | None:
    return _thread_limit


@contextmanager
def limited_to(threads: int) -> Iterator[None]:
    """Meanwhile the whole process counts on so many cores, and no pool has more threads."""
    global _thread_limit
    before, _thread_limit = _thread_limit, threads
    try:
        yield
    finally:
        _thread_limit = before


def usable_cores() -> int:
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    return min(cores, _thread_limit or cores)


def map_ahead(
    work: Callable[[Item], Result], items: Iterable[Item], workers: int
) -> Iterator[Result]:
    """Like `map`, with `workers` threads running a few items ahead of the caller.

    If `items` raises, the results of the items before come first.
    """
    pending: deque[Future[Result]] = deque()
    pool = ThreadPoolExecutor(min(workers, _thread_limit or workers))

    def submitted() -> Iterator[Future[Result]]:
        try:
            yield from (pool.submit(work, item) for item in items)
        except Exception as error:
            failed: Future[Result] = Future()
            failed.set_exception(error)
            yield failed

    try:
        for future in submitted():
            pending.append(future)
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
