"""Train and score a study's runs, here or on a cluster."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch

from fieldlens.core.cluster import Cluster
from fieldlens.core.errors import InputError
from fieldlens.research.rows import as_changes
from fieldlens.research.trials import Trial, judge
from fieldlens.training import Run, train
from fieldlens.zoo import Spec
from fieldlens.zoo.parts import load_plugin, plugin_files

log = logging.getLogger(__name__)


class Task(NamedTuple):
    label: str
    run: Run
    spec: Spec
    options: Mapping[str, Any]
    """Of `train`."""


class Setting(NamedTuple):
    """What all the tasks share."""

    data: Path
    split: str
    device: str | None
    record: Path
    """The study's, which a machine that shares its folder can see."""
    held_out: Sequence[str]


def run_tasks(tasks: Sequence[Task], setting: Setting, cluster: Cluster | None) -> Iterator[Trial]:
    if not cluster:
        yield from (_run(task, setting) for task in tasks)
        return
    # As many threads as here, since sums in another order would give other weights.
    threads = int(min(torch.get_num_threads(), cluster.most("CPU")))
    gpus = int(setting.device != "cpu" and cluster.most("GPU") > 0)
    shared = setting, threads, plugin_files()
    trials = cluster.map(_run_on_worker, shared, tasks, cpus=threads, gpus=gpus)
    for task, trial in zip(tasks, trials, strict=True):
        log.info("%s: done", task.label)
        yield trial


def _run(task: Task, setting: Setting) -> Trial:
    if not task.run.is_finished:
        log.info("%s", task.label)
        changes = None if task.run.is_started else as_changes(task.spec)
        options = {"device": setting.device, "resume": True, **task.options}
        train(setting.data, task.run, settings=changes, held_out=setting.held_out, **options)
    return judge(task.run, setting.data, setting.split)


def _run_on_worker(shared: tuple[Setting, int, Sequence[Path]], task: Task) -> Trial:
    setting, threads, plugins = shared
    for path in (setting.record, setting.data, *plugins):
        if not path.exists():
            raise InputError(f"{path}: every machine of the cluster must see it at this path")
    for plugin in plugins:
        load_plugin(plugin)
    torch.set_num_threads(threads)
    return _run(task, setting)
