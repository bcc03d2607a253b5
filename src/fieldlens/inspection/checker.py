"""Run every examination of a data set."""

import os
import tempfile
from dataclasses import replace
from pathlib import Path

from fieldlens.core.errors import InputError
from fieldlens.core.files import PathLike, make_folder, write_atomically
from fieldlens.core.parallel import usable_cores
from fieldlens.datasets import Dataset
from fieldlens.datasets.duplicates import links_across
from fieldlens.datasets.layout import Layout, find_layout
from fieldlens.datasets.problems import Problem
from fieldlens.datasets.reader import read_what_can_be
from fieldlens.datasets.trainability import assess, untrained_classes
from fieldlens.evaluation.evaluator import detect_samples, with_classes_of
from fieldlens.inspection.doubts import doubtful_boxes
from fieldlens.inspection.findings import Check, Leak
from fieldlens.inspection.plan import describe_plan
from fieldlens.inspection.sheet import draw_sheet, require_replaceable
from fieldlens.inspection.suspects import Suspect, suspect
from fieldlens.runtime import Model, load

_MOST_SUSPECTS = 200


def check(
    data: PathLike, *, model: PathLike | Model | None = None, out: PathLike | None = None
) -> Check:
    """Read and decode everything, look for leaks, and write an HTML sheet.

    `out` is the sheet's file, or a folder for it; by default it goes to the temporary folder.
    With a `model`, the images whose labels it disputes most are ranked.
    """
    layout = find_layout(data)
    sheet = _sheet_path(out, layout)
    if model is not None and not isinstance(model, Model):
        model = load(model, streams=usable_cores())
    dataset = read_what_can_be(layout)
    # Images without usable labels can leak as well, once they get some.
    listed = [(path, split) for split, paths in layout.splits.items() for path in paths]
    paths, splits = zip(*sorted(listed, key=lambda pair: pair[1] != "train"), strict=True)
    links, damaged = links_across(paths, splits)

    broken = {paths[index]: why for index, why in damaged.items()}
    samples = tuple(sample for sample in dataset.samples if sample.path not in broken)
    dataset = replace(dataset, samples=samples)
    plan, verdicts = _ask_train(dataset, layout)
    names = [layout.name_of(path) for path in paths]
    problems = [
        *dataset.problems,
        *verdicts,
        *(Problem.of("unreadable image", path, why) for path, why in broken.items()),
        *(problem for sample in samples for problem in doubtful_boxes(sample, dataset.names)),
        *(Problem("retake", str(paths[k.second]), names[k.first]) for k in links if not k.is_leak),
    ]
    local = (p._replace(file=layout.name_of(Path(p.file)) or ".") for p in problems)
    dataset = replace(dataset, problems=tuple(dict.fromkeys(local)))
    result = Check(
        dataset,
        [Leak(names[k.first], names[k.second], k.evidence) for k in links if k.is_leak],
        plan,
        _suspects(dataset, model, layout) if model and samples else [],
        sheet or _temporary_sheet(),
    )
    make_folder(result.sheet.parent)
    write_atomically(
        result.sheet,
        draw_sheet(result, Path(data).resolve().name, dict(zip(names, paths, strict=True))),
    )
    return result


def _ask_train(dataset: Dataset, layout: Layout) -> tuple[list[str], list[Problem]]:
    """What `train` would choose, and what it would object to."""
    problems = untrained_classes(dataset, layout.root)
    try:
        return describe_plan(assess(dataset)), problems
    except InputError as error:
        refusal = Problem("untrainable", str(layout.root), str(error))
        return [f"Nothing: {error}."], [refusal, *problems]


def _sheet_path(out: PathLike | None, layout: Layout) -> Path | None:
    if out is None:
        return None
    path = Path(out) if Path(out).suffix.lower() in (".html", ".htm") else Path(out, "check.html")
    layout.keep_out(path)
    require_replaceable(path)
    return path


def _temporary_sheet() -> Path:
    handle, name = tempfile.mkstemp(".html", "fieldlens-check-")
    os.close(handle)
    return Path(name)


def _suspects(dataset: Dataset, model: Model, layout: Layout) -> list[Suspect]:
    found, _ = detect_samples(model, with_classes_of(model, dataset, layout).samples)
    ranked = sorted(
        (suspect(s, seen, model.threshold) for s, seen in found.items()), key=lambda s: -s.suspicion
    )
    return [one for one in ranked[:_MOST_SUSPECTS] if one.suspicion]
