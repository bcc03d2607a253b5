"""Work spread over a Ray cluster, in order and in bounded memory."""

import logging
import os
import socket
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar
from urllib.parse import urlsplit

from fieldlens.core.errors import InputError, needs_extra

Item = TypeVar("Item")
Result = TypeVar("Result")

_RETRIES = 5


class Cluster:
    def __init__(self, ray: Any) -> None:
        self._ray = ray

    def most(self, resource: str) -> float:
        """The most "CPU" or "GPU" that any one machine has."""
        nodes = (node for node in self._ray.nodes() if node["Alive"])
        return max(node["Resources"].get(resource, 0) for node in nodes)

    def map(
        self,
        work: Callable[[Any, Item], Result],
        shared: object,
        items: Iterable[Item],
        cpus: int = 1,
        gpus: int = 0,
    ) -> Iterator[Result]:
        """`work(shared, item)` for each item. One whose worker dies is done again by another."""
        ray, pending = self._ray, deque[Any]()
        task = ray.remote(num_cpus=cpus, num_gpus=gpus, max_retries=_RETRIES)(work)
        sent = ray.put(shared)
        try:
            for item in items:
                pending.append(task.remote(sent, item))
                # Asked each time, since a cluster grows with the work that waits.
                if len(pending) > 2 * ray.cluster_resources().get("CPU", 1) / cpus:
                    yield ray.get(pending.popleft())
            while pending:
                yield ray.get(pending.popleft())
        except ray.exceptions.RayTaskError as error:
            raise error.cause from (None if isinstance(error.cause, InputError) else error)
        except ray.exceptions.RayError as error:
            raise OSError(f"the cluster failed: {error}") from None


@contextmanager
def connect(address: str) -> Iterator[Cluster]:
    """A program that is already connected to Ray stays so."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    with needs_extra("cluster"):
        import ray

    was_connected = ray.is_initialized()
    try:
        if not was_connected:
            _check_reachable(address, ray)
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise InputError(f"{address}: cannot join a Ray cluster there ({error})") from None
    try:
        yield Cluster(ray)
    finally:
        if not was_connected:
            ray.shutdown()


def _check_reachable(address: str, ray: Any) -> None:
    """Ray would try a wrong address for many minutes."""
    place = urlsplit(address if "://" in address else f"//{address}")
    if place.port:
        is_here = place.hostname in ("localhost", "127.0.0.1") and not place.scheme
        host = ray.util.get_node_ip_address() if is_here else place.hostname  # as Ray takes it
        socket.create_connection((host, place.port), timeout=10).close()
