"""Run every examination of a data set."""

import os
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from fieldlens.core.boxes import area
from fieldlens.core.errors import InputError
from fieldlens.core.files import PathLike, make_folder, write_atomically
from fieldlens.core.views import plan_views
from fieldlens.datasets import Dataset
from fieldlens.datasets.duplicates import links_across
from fieldlens.datasets.layout import Layout, find_layout
from fieldlens.datasets.object_sizes import choose_crop, choose_head_levels, choose_minutes
from fieldlens.datasets.problems import Problem
from fieldlens.datasets.reader import read_what_can_be
from fieldlens.datasets.regions import strip_held_out
from fieldlens.datasets.training_data import Trainable, as_learnt, assess, untrained_classes
from fieldlens.evaluation.evaluator import detect_samples, with_classes_of
from fieldlens.inspection.box_checks import Suspect, doubtful_boxes, suspect
from fieldlens.inspection.findings import Check, Leak
from fieldlens.inspection.sheet import draw_sheet, require_replaceable
from fieldlens.runtime import Model
from fieldlens.runtime.model import load_for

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
    if model is not None:
        model = load_for(model, is_many=True)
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
    by_name = dict(zip(names, paths, strict=True))
    write_atomically(result.sheet, draw_sheet(result, Path(data).resolve().name, by_name))
    return result


def _ask_train(dataset: Dataset, layout: Layout) -> tuple[list[str], list[Problem]]:
    """What `train` would choose, and what it would object to."""
    dataset = as_learnt(dataset)
    problems = untrained_classes(dataset, layout.root)
    try:
        return _describe_plan(assess(dataset)), problems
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
    suspects = [suspect(sample, seen, model.threshold) for sample, seen in found.items()]
    ranked = sorted(suspects, key=lambda one: -one.suspicion)
    return [one for one in ranked[:_MOST_SUSPECTS] if one.suspicion]


def _describe_plan(data: Trainable) -> list[str]:
    train, val, sizes = data.train, data.val, data.sizes
    sides = np.concatenate([np.sqrt(area(s.objects.xyxy)) * sizes.scale_for(s.size) for s in train])
    usual = min(train, key=lambda sample: abs(max(sample.size) - sizes.long_side)).size
    view = plan_views(usual, sizes)[0]
    tiles = f", in {len(view.tiles)} tiles" if len(view.tiles) > 1 else ""
    heads = "one head" if choose_head_levels(sizes) == 1 else "two heads"
    plan = [
        f"Scale {sizes.scale:.3g}, which puts the smallest tenth of the objects at "
        f"{np.percentile(sides, 10):.0f} px and the median at {sizes.object_size:.0f}. A "
        f"{usual[0]}x{usual[1]} photo is seen at {view.size[0]}x{view.size[1]}{tiles}.",
        f"Patches of {choose_crop(sizes)} px and {heads}, since the longest objects need about "
        f"{sizes.reach} px at that scale.",
    ]
    if sizes.zoom_out > 1:
        plan.append(f"A second view, {sizes.zoom_out:.1f} times smaller, for objects past that.")
    if not val and strip_held_out(train):
        plan.append("Validation on a strip of one image, since there are so few.")
    elif not val:
        plan.append("Validation on about a tenth of the images, since no val split has objects.")
    elif len(val) > data.validation_limit:
        plan.append(f"Validation on {data.validation_limit} of the val split's {len(val)} images.")
    else:
        plan.append(f"Validation on the val split, of {len(val)} images.")
    minutes = choose_minutes(len(train))
    return [*plan, f"{minutes} minutes for {len(train)} images, unless a budget is given."]
