"""`train`: plan a run or resume it, fit it, and write its files."""

import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path

import msgspec
from torch import Tensor

from fieldlens.core.errors import InputError, TrainingError
from fieldlens.core.files import PathLike
from fieldlens.core.progress import progress_bar
from fieldlens.datasets.training_data import TrainingData, prepare_data
from fieldlens.runtime.model_file import resolve_name
from fieldlens.training.distributed import ProcessGroup, init_group, launched_group, local_device
from fieldlens.training.hardware import Hardware, choose_hardware
from fieldlens.training.loop import Trained, fit, follow
from fieldlens.training.planner import Plan, Progress, fitted_to, plan, restore_learner
from fieldlens.training.run_folder import CHECKPOINT, Run, load_tensors, reading
from fieldlens.training.run_results import write_results
from fieldlens.training.run_writer import RunWriter, read_record, writing_run
from fieldlens.training.settings import Request, Settings, departures, read_toml
from fieldlens.training.start_weights import read_start
from fieldlens.training.threads import limited_threads
from fieldlens.zoo import Spec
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
    changes = layered(
        read_toml(Path(config)) if config else {},
        settings or {},
        given(minutes=minutes, epochs=epochs, steps=steps, size=size, batch=batch),
    )
    origin = str(resolve_name(start_from).resolve()) if start_from else None
    request, run = Request(model, seed, origin, changes), Run(Path(out))
    with limited_threads(threads):
        train_run(Path(data), run, request, device, held_out, resume=resume, overwrite=overwrite)
    return run


def train_run(
    data: Path,
    run: Run,
    request: Request,
    device: str | None,
    held_out: Sequence[str],
    *,
    resume: bool,
    overwrite: bool = False,
) -> None:
    group = launched_group()
    hardware = choose_hardware(local_device(group, device))
    init_group(group, hardware.device)
    if not group.is_main:
        _follow_rank_0(hardware, group)
        return
    with writing_run(run.path) as writer:
        writer.check_usable(resume, overwrite)
        is_new = not (resume and writer.is_started)
        if not is_new:
            request.check_matches(read_record(writer.newest)[1], writer.newest.path)
        if is_new or writer.is_stopped:
            _train_rank_0(data, writer, request, hardware, held_out, is_new)
        else:
            log.info("%s is already finished", run.path)
            writer.tidy()
    group.broadcast(None)


def _train_rank_0(
    data: Path,
    writer: RunWriter,
    request: Request,
    hardware: Hardware,
    held_out: Sequence[str],
    is_new: bool,
) -> None:
    out, group, called_at = writer.run.path, launched_group(), time.monotonic()
    record, start = None, None
    if is_new:
        start = read_start(request.start_from) if request.start_from else None
        settings, learnt = request.settings(start), start.trained_on if start else ()
    else:
        record, settings = read_record(writer.newest)
        learnt, held_out = record.trained_before, writer.newest.held_out or held_out
    writer.claim(is_new)
    sampling, least_batch = settings.spec.sampling, 2 * group.size  # BatchNorm needs two patches
    if group.size > 1 and sampling.batch < least_batch:
        raise InputError(
            f"{group.size} processes share each batch: give --batch {least_batch} or more"
        )
    dataset = prepare_data(
        data,
        sampling.size,
        learnt,
        adapts=sampling.auto_scale,
        held_out=held_out,
        centres=sampling.centres,
        may_cut=True,
    )
    if record and record.data_digest != dataset.digest():
        raise InputError(f"{data}: not the images and labels that {out} was started on")

    try:
        if record and writer.has_checkpoint:
            planned = _resumed(out / CHECKPOINT, settings, dataset, learnt, hardware)
        else:
            if record and settings.start_from:
                start = read_start(settings.start_from)
            planned = plan(
                dataset,
                settings.spec,
                model=settings.model,
                seed=settings.seed,
                start=start,
                hardware=hardware,
                needs_pretrained="backbone_weights" in request.changes,
            )
            writer.begin(planned, data)  # only now that nothing can refuse the new run
            start_up = time.monotonic() - called_at
            planned.progress.seconds = _already_spent(planned.settings.spec, start_up)
        if group.size > 1:
            _share(planned, group)
        _announce(planned)
        write_results(writer, planned, _fit_with_checkpoints(planned, writer))
    except OSError as error:
        raise TrainingError(
            f"{out}: {error.strerror or error}. The last checkpoint is intact: mend that, then "
            f"add --resume"
        ) from error


def _resumed(
    path: Path, settings: Settings, data: TrainingData, learnt: tuple[str, ...], hardware: Hardware
) -> Plan:
    tensors, notes = load_tensors(path)
    with reading(path):
        progress = msgspec.convert(notes, Progress)
    log.info("resuming at step %d", progress.step)
    spec = fitted_to(data, settings.spec)  # the first releases stored some settings undecided
    learner = restore_learner(spec, len(data.names), hardware, tensors)
    return Plan(replace(settings, spec=spec), data, learnt, learner, progress)


def _already_spent(spec: Spec, start_up_seconds: float) -> float:
    """A long start-up may take up to half of a budget of minutes, and making INT8 a tenth."""
    budget = 60 * (spec.budget.minutes or 0)
    spent = min(max(0.0, start_up_seconds - _FREE_START_UP_SECONDS), budget / 2)
    if spec.post_processing.int8:
        spent += min(_INT8_SECONDS, budget / 10)
    return spent


def _announce(planned: Plan) -> None:
    settings, data, learner = planned.settings, planned.data, planned.learner
    sizes = data.sizes
    origin = " from random weights" if settings.is_from_scratch else ""
    processes = f", in {learner.group.size} processes" if learner.group.size > 1 else ""
    log.info(
        f"training {settings.model}{origin} on {len(data.train)} images ({', '.join(data.names)}) "
        f"at scale {sizes.scale:.3g}, where objects are about {sizes.object_size:.0f} px; "
        f"{settings.spec.sampling.crop} px patches; {learner.hardware}{processes}"
    )
    for departure in departures(settings):
        log.info("departs from the published recipe: %s", departure)


def _fit_with_checkpoints(planned: Plan, writer: RunWriter) -> Trained:
    def show(spent: float, progress: Progress) -> None:
        best = f"best validation AP50-95 {progress.best_score:.3f}"
        advance(spent, best if progress.best_score else "")

    def save(tensors: dict[str, Tensor], progress: Progress) -> None:
        writer.run.save_checkpoint(tensors, asdict(progress))

    writer.allow_checkpoints()
    with progress_bar("training") as advance:
        return fit(planned, show, on_checkpoint=save)


def _share(planned: Plan, group: ProcessGroup) -> None:
    tensors = {name: tensor.cpu() for name, tensor in planned.learner.state().items()}
    group.broadcast((planned.settings, planned.data, planned.progress, tensors))
    planned.learner.distribute(group)


def _follow_rank_0(hardware: Hardware, group: ProcessGroup) -> None:
    """Returns once rank 0 has written the run."""
    while shared := group.broadcast():
        settings, data, progress, tensors = shared
        if not data.train[0].path.exists():
            raise InputError(f"{data.train[0].path}: every machine needs the data at this path")
        learner = restore_learner(settings.spec, len(data.names), hardware, tensors)
        learner.distribute(group)
        follow(Plan(settings, data, (), learner, progress))
