"""`train`: begin or resume a run, spend its budget, and finish it."""

import logging
import time
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

from fieldlens.core.errors import InputError, TrainingError
from fieldlens.core.files import PathLike
from fieldlens.networks import DetectorNetwork
from fieldlens.runtime.model_file import ModelInfo
from fieldlens.training.batches import CropBatches
from fieldlens.training.choosing import fitted_to, new_settings, stored_settings
from fieldlens.training.data import TrainingData, prepare_data
from fieldlens.training.finishing import finish_run
from fieldlens.training.hardware import Hardware, choose_hardware
from fieldlens.training.learner import Learner
from fieldlens.training.loop import Loop, Progress
from fieldlens.training.run_folder import CHECKPOINT, SETTINGS, SPLIT, Run, load_tensors
from fieldlens.training.settings import Settings, read_config
from fieldlens.training.starting import read_start, starting_network
from fieldlens.training.validation import Validator

log = logging.getLogger(__name__)

_FREE_START_UP_SECONDS = 8


def train(
    data: PathLike,
    out: PathLike,
    *,
    model: str | None = None,
    minutes: float | None = None,
    epochs: int | None = None,
    seed: int | None = None,
    size: int | None = None,
    batch: int | None = None,
    start_from: PathLike | None = None,
    settings: Mapping[str, object] | None = None,
    config: PathLike | None = None,
    device: str | None = None,
    resume: bool = False,
    overwrite: bool = False,
) -> Run:
    """Train a detector on a YOLO or VOC data set, and write the run to `out`.

    `minutes` is wall time; `epochs` gives the same result for the same `seed` on a CPU. `size`
    is the long side that images are resized to. `settings` and the TOML file `config` change the
    architecture and recipe by name. `resume` continues the run in `out` with its own settings.
    """
    called_at, run = time.monotonic(), Run(Path(out))
    if resume and overwrite:
        raise InputError("give --resume or --overwrite, not both")
    run.check_usable(may_exist=resume or overwrite)
    changes = {**(read_config(Path(config)) if config else {}), **(settings or {})}
    changes |= {} if batch is None else {"batch": batch}
    origin = str(Path(start_from).resolve()) if start_from else None
    given = {"model": model, "minutes": minutes, "epochs": epochs, "seed": seed, "size": size}
    options = {k: v for k, v in (given | {"start_from": origin}).items() if v is not None}

    is_resumed = resume and run.is_started
    chosen = (
        stored_settings(run, options, changes) if is_resumed else new_settings(options, changes)
    )
    if is_resumed and run.is_finished:
        log.info("%s is already finished", out)
        return run
    hardware = choose_hardware(device)
    if is_resumed:
        learnt = run.read(SETTINGS)["trained_before"]
    else:
        learnt = read_start(origin).trained_on if origin else ()
    prepared = prepare_data(data, chosen.size, learnt)
    chosen = fitted_to(prepared, chosen)
    if is_resumed and run.read(SETTINGS)["data_digest"] != prepared.digest():
        raise InputError(f"{data}: not the images and labels that {out} was started on")

    try:
        with run.claimed(may_exist=resume or overwrite):
            if is_resumed and (run.path / CHECKPOINT).exists():
                learner, progress = _restore(run, chosen, prepared, hardware)
            else:
                learner, progress = _begin(run, chosen, prepared, hardware), Progress()
                # A long start-up, as on a huge data set, may take up to half of the budget.
                delay = max(0.0, time.monotonic() - called_at - _FREE_START_UP_SECONDS)
                progress.seconds = min(delay, 30 * (chosen.minutes or 0))
            _continue(run, chosen, prepared, learner, progress)
    except OSError as error:
        raise TrainingError(
            f"{out}: {error.strerror or error}. The last checkpoint is intact: mend that, then "
            f"add --resume"
        ) from error
    return run


def _begin(run: Run, settings: Settings, data: TrainingData, hardware: Hardware) -> Learner:
    start = read_start(settings.start_from) if settings.start_from else None
    network = starting_network(settings, len(data.names), start)
    run.clear()  # only now that nothing can refuse the new run
    record = {"settings": asdict(settings), "data_digest": data.digest()}
    run.write(SETTINGS, record | {"trained_before": start.trained_on if start else ()})
    splits = {"train": data.train, "val": data.val}
    run.write(SPLIT, {key: [sample.name for sample in part] for key, part in splits.items()})
    return Learner(network, settings.recipe, hardware)


def _restore(
    run: Run, settings: Settings, data: TrainingData, hardware: Hardware
) -> tuple[Learner, Progress]:
    tensors, notes = load_tensors(run.path / CHECKPOINT)
    network = DetectorNetwork(settings.architecture, len(data.names))
    learner = Learner(network, settings.recipe, hardware)
    learner.restore(tensors)
    log.info("resuming at step %d", notes["step"])
    return learner, Progress(**notes)


def _continue(
    run: Run, settings: Settings, data: TrainingData, learner: Learner, progress: Progress
) -> None:
    trained_on = [*run.read(SETTINGS)["trained_before"], *(s.fingerprint for s in data.train)]
    info = ModelInfo(
        settings.model,
        data.names,
        data.sizes,
        trained_on=tuple(dict.fromkeys(trained_on)),
        validated_on=tuple(sample.fingerprint for sample in data.val),
    )
    log.info(
        f"training {settings.model} on {len(data.train)} images ({', '.join(data.names)}) at scale "
        f"{data.sizes.scale:.3g}, where objects are about {data.sizes.object_size:.0f} px; "
        f"{settings.recipe.crop} px crops; {learner.hardware}"
    )
    batches = CropBatches(data.train, data.sizes, settings.recipe, settings.seed)
    validator = Validator(learner.average, info, learner.hardware, data.val)
    Loop(learner, batches, validator, settings, run, progress).finish()
    batches.free_memory()
    finish_run(run, learner.best, info, settings, data, progress.history)
