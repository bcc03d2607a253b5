"""`ablate`: train every row of a study with several seeds, and compare them."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from fieldlens.core.cluster import connect
from fieldlens.core.errors import InputError
from fieldlens.core.files import PathLike
from fieldlens.core.output_folder import OutputFolder
from fieldlens.datasets import Sample, read_dataset
from fieldlens.datasets.duplicates import leak_warning
from fieldlens.datasets.layout import find_layout
from fieldlens.datasets.object_sizes import whole_frame
from fieldlens.datasets.training_data import TrainingData, digest_of, prepare_data
from fieldlens.networks.cost import measure_cost
from fieldlens.research.findings import Findings, RowResult
from fieldlens.research.results import publish
from fieldlens.research.rows import estimate_seconds, row_specs
from fieldlens.research.study_file import find_study
from fieldlens.research.study_folder import RECORD, StudyRecord, as_begun, begin_study, claim_study
from fieldlens.research.trial_runner import Setup, Task, run_tasks
from fieldlens.research.trials import Trial, frames_per_second
from fieldlens.runtime import load
from fieldlens.runtime.model_file import resolve_name
from fieldlens.training import Run
from fieldlens.training.hardware import choose_hardware
from fieldlens.training.run_writer import read_record
from fieldlens.training.settings import Request, read_toml
from fieldlens.training.start_weights import read_start
from fieldlens.zoo import Spec
from fieldlens.zoo.overrides import given, layered
from fieldlens.zoo.studies import Study

log = logging.getLogger(__name__)

MAX_SEEDS = 100
_TIMED_IMAGES = 10


@dataclass(frozen=True)
class Ablation:
    out: Path
    findings: Findings


def ablate(
    study: PathLike | Study,
    data: PathLike,
    out: PathLike,
    *,
    seeds: int = 3,
    epochs: int | None = None,
    steps: int | None = None,
    size: int | None = None,
    batch: int | None = None,
    start_from: PathLike | None = None,
    settings: Mapping[str, object] | None = None,
    config: PathLike | None = None,
    device: str | None = None,
    cluster: str | None = None,
) -> Ablation:
    """Run a paper's study, by its name, or that of a TOML file. The same call resumes it.

    The options are those of `train`, and hold for every row. `start_from` gives starting weights
    to the rows of the study's own model. `cluster` is the address of a Ray cluster to train on.
    """
    study = study if isinstance(study, Study) else find_study(study)
    folder = Path(out)
    if not 1 <= seeds <= MAX_SEEDS:
        raise InputError(f"seeds must be from 1 to {MAX_SEEDS}, not {seeds}")
    options = given(epochs=epochs, steps=steps, size=size, batch=batch)
    in_float = {"int8": False}  # or some rows would be scored in INT8, and others not
    asked = layered(in_float, read_toml(Path(config)) if config else {}, settings or {}, options)
    specs = as_begun(row_specs(study, asked), folder)
    learnt = read_start(start_from).trained_on if start_from else ()
    if learnt and any(row.model for row in study.rows):
        raise InputError("with --from a run, other detectors would validate on other images")
    sampling, layout = specs[0].sampling, find_layout(data)
    layout.keep_out(folder)
    runs = [
        [Run(folder.absolute() / f"runs/row{number}/seed{seed}") for seed in range(seeds)]
        for number in range(1, len(specs) + 1)
    ]
    # Every run validates on the same images, though an earlier release may have chosen them.
    held_out = next((run.held_out for own in runs for run in own if run.held_out), [])
    prepared = prepare_data(
        layout,
        sampling.size,
        learnt,
        adapts=sampling.auto_scale,
        held_out=held_out,
        centres=sampling.centres,
    )
    split = "test" if "test" in layout.splits else "val"
    scored = read_dataset(layout, [split]).samples if split == "test" else prepared.val

    origin = str(resolve_name(start_from).resolve()) if start_from else None
    rows = {row.label: spec.flat() for row, spec in zip(study.rows, specs, strict=True)}
    record = StudyRecord(rows, [prepared.digest(), digest_of(scored, ())], origin)
    tasks = [
        Task(
            f"{row.label}, seed {seed}",
            own_runs[seed],
            Request(row.model or study.model, seed, None if row.model else origin, spec=spec),
        )
        for seed in range(seeds)  # a stopped study then has every row equally far
        for row, spec, own_runs in zip(study.rows, specs, runs, strict=True)
    ]
    with OutputFolder(folder, "ablate") as output:
        claim_study(output, record)
        _announce(specs, runs, prepared, "cpu" if cluster else device, is_here=not cluster)
        with connect(cluster) if cluster else nullcontext() as workers:
            begin_study(output, record)
            setup = Setup(
                Path(data).absolute(), split, device, folder.absolute() / RECORD, held_out
            )
            done = list(run_tasks(tasks, setup, workers))
        trials = [done[row :: len(specs)] for row in range(len(specs))]

        findings = _gather(study, [own[0] for own in runs], trials, prepared, scored)
        publish(findings, scored, output.drafts)
    return Ablation(folder, findings)


def _announce(
    specs: Sequence[Spec],
    runs: Sequence[Sequence[Run]],
    data: TrainingData,
    device: str | None,
    is_here: bool,
) -> None:
    hardware = choose_hardware(device)
    left = [sum(not run.is_finished for run in own) for own in runs]
    seconds = sum(
        n * estimate_seconds(s, data, hardware) for s, n in zip(specs, left, strict=True) if n
    )
    if seconds and is_here:
        time = f"{seconds / 3600:.1f} hours" if seconds > 7200 else f"{seconds / 60:.0f} minutes"
        log.info("%d runs to do, in about %s on %s", sum(left), time, hardware)


def _gather(
    study: Study,
    runs: Sequence[Run],
    trials: Sequence[list[Trial]],
    data: TrainingData,
    scored: Sequence[Sample],
) -> Findings:
    """`runs` has each row's first seed."""
    stored = [read_record(run)[1] for run in runs]
    readable = [s.path for s in scored if s.name in trials[0][0].boxes]
    speeds = frames_per_second(runs, readable[:_TIMED_IMAGES])
    sampling, budget = stored[0].spec.sampling, stored[0].spec.budget
    side = whole_frame(sampling.size) if sampling.size else sampling.patch_side
    rows = [
        RowResult(
            row,
            own,
            measure_cost(settings.spec.architecture, len(data.names), side),
            run.model_file.stat().st_size / 1e6,
            fps,
        )
        for row, own, settings, run, fps in zip(
            study.rows, trials, stored, runs, speeds, strict=True
        )
    ]
    length = f"{budget.steps} steps" if budget.steps else f"{budget.epochs} epochs"
    seeds = f"{len(trials[0])} seeds" if len(trials[0]) > 1 else "one seed"
    method = [
        f"Every row: {seeds}, {length} in batches of {sampling.batch} patches of "
        f"{sampling.crop} px, {len(data.train)} training images, no early stop.",
        f"Scored on {len(readable)} {trials[0][0].split} images, with P and R at the threshold "
        f"that validation chose. The best epoch is that of the highest validation AP50-95.",
        f"GFLOPs are for {side} px. FPS is from file to boxes on {load(runs[0]).engine}.",
        "The intervals cover the luck of training, not of the choice of photos. One in twenty "
        "leaves out zero by chance.",
    ]
    caveat = leak_warning(trials[0][0].leaking, len(readable))
    if trials[0][0].split == "val":
        method.append("There is no test split: the scored images also chose the weights.")
    random = [row.label for row, s in zip(study.rows, stored, strict=True) if s.is_from_scratch]
    if random:
        method.append(f"From random weights: {'; '.join(random)}.")
    return Findings(list(study.switches), rows, [caveat, *method] if caveat else method)
