"""`train`: begin or resume a run, spend its budget, and finish it."""

import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from fieldlens.core.errors import InputError, TrainingError
from fieldlens.core.files import PathLike
from fieldlens.datasets.training_data import TrainingData, prepare_data
from fieldlens.networks import DetectorNetwork
from fieldlens.runtime.model_file import SETTINGS, resolve_name
from fieldlens.training.batches import CropBatches
from fieldlens.training.choosing import departures, fitted_to, new_settings, stored_settings
from fieldlens.training.export import describe_model
from fieldlens.training.finishing import finish_run
from fieldlens.training.hardware import Hardware, choose_hardware
from fieldlens.training.learner import Learner
from fieldlens.training.loop import Loop, Progress
from fieldlens.training.run_folder import CHECKPOINT, Run, load_tensors
from fieldlens.training.run_writer import RunWriter, writing_run
from fieldlens.training.settings import Settings, read_toml
from fieldlens.training.starting import Start, read_start, settle_backbone, starting_network
from fieldlens.training.team import Team, join, launched_team, own_device
from fieldlens.training.threads import limited_threads
from fieldlens.training.validation import Validator
from fieldlens.zoo import Recipe
from fieldlens.zoo.overrides import given, layered

log = logging.getLogger(__name__)

_FREE_START_UP_SECONDS = 8
_INT8_SECONDS = 4


def train(
    data: PathLike,
    out: PathLike,
    *,
    model: str | None = None,
    minutes: float | None = None,
    epochs: int | None = None,
    steps: int | None = None,
    seed: int | None = None,
    size: int | None = None,
    batch: int | None = None,
    start_from: PathLike | None = None,
    settings: Mapping[str, object] | None = None,
    config: PathLike | None = None,
    device: str | None = None,
    threads: int | None = None,
    resume: bool = False,
    overwrite: bool = False,
    held_out: Sequence[str] = (),
) -> Run:
    """Train a detector on a labelled data set, and write the run to `out`.

    `minutes` is wall time; `epochs` and `steps` give the same result for the same `seed` on a CPU.
    `size` is the long side that images are resized to. `settings` and the TOML file `config`
    change the model by name. `resume` continues the run in `out` with its own settings.
    `overwrite` replaces it, once the new model is whole. `threads` bounds the use of the CPU.
    `held_out` names the images to validate on, as another run's split.json does.
    Under `torchrun`, the processes share each batch, and the first writes the run.
    """
    run, team = Run(Path(out)), launched_team()
    changes = layered(
        read_toml(Path(config)) if config else {},
        settings or {},
        given(minutes=minutes, epochs=epochs, steps=steps, size=size, batch=batch),
    )
    origin = str(resolve_name(start_from).resolve()) if start_from else None
    options = given(model=model, seed=seed, start_from=origin)
    hardware = choose_hardware(own_device(team, device))
    join(team, hardware.device)
    with limited_threads(threads):
        if not team.leads:
            _assist(run, hardware, team)
            return run
        with writing_run(run.path) as writer:
            writer.check_usable(resume, overwrite)
            _lead(_Job(writer, data, hardware, team), options, changes, resume, held_out)
    team.from_leader(None)
    return run


class _Job(NamedTuple):
    writer: RunWriter
    data: PathLike
    hardware: Hardware
    team: Team


def _lead(
    job: _Job,
    options: Mapping[str, Any],
    changes: Mapping[str, object],
    resume: bool,
    held_out: Sequence[str],
) -> None:
    (writer, data, hardware, team), called_at = job, time.monotonic()
    out, newest, origin = writer.run.path, writer.newest, options.get("start_from")
    record, start = newest.read(SETTINGS) if resume and writer.is_started else None, None
    if record:
        chosen = stored_settings(newest, options, changes)
        if not writer.is_stopped:
            log.info("%s is already finished", out)
            writer.tidy()
            return
    else:
        start = read_start(origin) if origin else None
        chosen = new_settings(options, changes, start)
    writer.claim(is_new=not record)
    recipe = chosen.spec.recipe
    if recipe.batch < 2 * team.size > 2:  # BatchNorm needs two crops
        raise InputError(
            f"{team.size} processes share each batch: give --batch {2 * team.size} or more"
        )
    learnt = record["trained_before"] if record else start.trained_on if start else ()
    if record and newest.held_out:
        held_out = newest.held_out
    prepared = prepare_data(data, recipe.size, learnt, adapts=recipe.auto_scale, held_out=held_out)
    if record and record["data_digest"] != prepared.digest():
        raise InputError(f"{data}: not the images and labels that {out} was started on")
    chosen = replace(chosen, spec=fitted_to(prepared, chosen.spec))

    try:
        if record and writer.has_checkpoint:
            learner, progress = _restore(writer.run, chosen, prepared, hardware)
        else:
            start = start or (read_start(chosen.start_from) if chosen.start_from else None)
            insists = "backbone_weights" in changes
            chosen, learner = _begin(job, chosen, prepared, start, insists)
            progress = Progress(seconds=_already_spent(recipe, time.monotonic() - called_at))
        if team.size > 1:
            tensors = {name: tensor.cpu() for name, tensor in learner.state().items()}
            team.from_leader((chosen, prepared, progress, tensors))
            learner.join(team)
        _continue(writer, chosen, prepared, learner, progress)
    except OSError as error:
        raise TrainingError(
            f"{out}: {error.strerror or error}. The last checkpoint is intact: mend that, then "
            f"add --resume"
        ) from error


def _already_spent(recipe: Recipe, start_up_seconds: float) -> float:
    """A long start-up may take up to half of a budget of minutes, and making INT8 a tenth."""
    budget = 60 * (recipe.minutes or 0)
    delay = max(0.0, start_up_seconds - _FREE_START_UP_SECONDS)
    return min(delay, budget / 2) + min(_INT8_SECONDS * recipe.int8, budget / 10)


def _assist(run: Run, hardware: Hardware, team: Team) -> None:
    """Returns once the leader has written the run."""
    while orders := team.from_leader():
        settings, data, progress, tensors = orders
        if not data.train[0].path.exists():
            raise InputError(f"{data.train[0].path}: every machine needs the data at this path")
        learner = _restored(settings, data, hardware, tensors)
        learner.join(team)
        batches = CropBatches(data.train, data.sizes, settings.spec, settings.seed, team)
        Loop(learner, batches, settings, run, progress).assist()


def _begin(
    job: _Job, settings: Settings, data: TrainingData, start: Start | None, insists: bool
) -> tuple[Settings, Learner]:
    spec, file = settle_backbone(settings.spec, start, insists)
    network = starting_network(spec.architecture, data.names, settings.seed, file, start)
    settings, learner = replace(settings, spec=spec), Learner(network, spec, job.hardware)
    where = str(Path(job.data).resolve())  # for `export` to score on
    record: dict[str, Any] = {
        "settings": settings.flat(),
        "data": where,
        "data_digest": data.digest(),
    }
    record["trained_before"] = start.trained_on if start else ()
    splits = {"train": data.train, "val": data.val}
    names = {key: [sample.name for sample in part] for key, part in splits.items()}
    job.writer.begin(record, names)  # only now that nothing can refuse the new run
    return settings, learner


def _restore(
    run: Run, settings: Settings, data: TrainingData, hardware: Hardware
) -> tuple[Learner, Progress]:
    tensors, notes = load_tensors(run.path / CHECKPOINT)
    log.info("resuming at step %d", notes["step"])
    return _restored(settings, data, hardware, tensors), Progress(**notes)


def _restored(
    settings: Settings, data: TrainingData, hardware: Hardware, tensors: Mapping[str, Tensor]
) -> Learner:
    network = DetectorNetwork(settings.spec.architecture, len(data.names))
    learner = Learner(network, settings.spec, hardware)
    learner.restore(tensors)
    return learner


def _continue(
    writer: RunWriter, settings: Settings, data: TrainingData, learner: Learner, progress: Progress
) -> None:
    learnt = writer.newest.read(SETTINGS)["trained_before"]
    info = describe_model(settings, data, learner.network, learnt)
    is_random = settings.spec.recipe.backbone_weights == "random" and not settings.start_from
    log.info(
        f"training {settings.model}{' from random weights' * is_random} "
        f"on {len(data.train)} images ({', '.join(data.names)}) at scale "
        f"{data.sizes.scale:.3g}, where objects are about {data.sizes.object_size:.0f} px; "
        f"{settings.spec.recipe.crop} px crops; {learner.hardware}"
        + f", in {learner.team.size} processes"
        * (learner.team.size > 1)
    )
    for departure in departures(settings):
        log.info("departs from the published recipe: %s", departure)
    batches = CropBatches(data.train, data.sizes, settings.spec, settings.seed, learner.team)
    validator = Validator(learner.average, info, learner.hardware, data.val)
    writer.allow_checkpoints()
    Loop(learner, batches, settings, writer.run, progress).finish(validator)
    batches.free_memory()
    finish_run(writer, learner.best, info, settings, data, progress.history)
