"""Train and score a study's runs, here or on a cluster."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import torch

from fieldlens.core.cluster import Cluster
from fieldlens.core.errors import InputError
from fieldlens.research.trials import Trial, score_run
from fieldlens.training import Run
from fieldlens.training.settings import Request
from fieldlens.training.workflow import train_run
from fieldlens.zoo.parts import load_plugin, plugin_files

log = logging.getLogger(__name__)


class Task(NamedTuple):
    label: str
    run: Run
    request: Request


class Setup(NamedTuple):
    """What all the tasks share."""

    data: Path
    split: str
    device: str | None
    record: Path
    """The study's, which a machine that shares its folder can see."""
    held_out: Sequence[str]


def run_tasks(tasks: Sequence[Task], setup: Setup, cluster: Cluster | None) -> Iterator[Trial]:
    if not cluster:
        yield from (_run(task, setup) for task in tasks)
        return
    # As many threads as here, since sums in another order would give other weights.
    threads = int(min(torch.get_num_threads(), cluster.most("CPU")))
    gpus = 1 if setup.device != "cpu" and cluster.most("GPU") > 0 else 0
    shared = setup, threads, plugin_files()
    trials = cluster.map(_run_on_worker, shared, tasks, cpus=threads, gpus=gpus)
    for task, trial in zip(tasks, trials, strict=True):
        log.info("%s: done", task.label)
        yield trial


def _run(task: Task, setup: Setup) -> Trial:
    if not task.run.is_finished:
        log.info("%s", task.label)
        train_run(setup.data, task.run, task.request, setup.device, setup.held_out, resume=True)
    return score_run(task.run, setup.data, setup.split)


def _run_on_worker(shared: tuple[Setup, int, Sequence[Path]], task: Task) -> Trial:
    setup, threads, plugins = shared
    for path in (setup.record, setup.data, *plugins):
        if not path.exists():
            raise InputError(f"{path}: every machine of the cluster must see it at this path")
    for plugin in plugins:
        load_plugin(plugin)
    torch.set_num_threads(threads)
    return _run(task, setup)
