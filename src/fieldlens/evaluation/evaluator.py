"""Score a model on the images of a data set that it was not trained on."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from fieldlens.core.detections import Detections
from fieldlens.core.errors import InputError
from fieldlens.core.files import PathLike
from fieldlens.core.parallel import usable_cores
from fieldlens.core.progress import progress_bar
from fieldlens.core.suppression import SCORE_FLOOR
from fieldlens.datasets import Dataset, Sample, read_dataset
from fieldlens.datasets.layout import Layout, find_layout, split_named
from fieldlens.evaluation.scores import Scores, score
from fieldlens.runtime import Model, load
from fieldlens.runtime.model import check_options

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Evaluation:
    scores: Scores
    split: str
    engine: str
    left_out: int
    """Images that the model was trained on, and that were not scored."""
    unreadable: tuple[str, ...]

    def as_json(self) -> dict[str, Any]:
        return {
            "split": self.split,
            "engine": self.engine,
            "left_out": self.left_out,
            "unreadable": list(self.unreadable),
            **self.scores.as_json(),
        }


def evaluate(
    data: PathLike,
    model: PathLike | Model,
    *,
    split: str | None = None,
    conf: float | None = None,
    scale: float | None = None,
) -> Evaluation:
    """Score a split: by default test, else val, else the whole folder.

    Images that the model was trained on are left out, unless `split` is "train". Precision,
    recall and counts are at `conf`, by default the model's own threshold.
    """
    check_options(conf, scale)
    layout = find_layout(data)
    model = model if isinstance(model, Model) else load(model, streams=usable_cores())
    default = next(filter(layout.splits.get, ("test", "val")), None)
    chosen = (split_named(split) or split) if split else default
    dataset = _with_classes_of(model, _read_split(layout, chosen, model), layout)

    trained_on = set() if chosen == "train" else set(model.info.trained_on)
    samples = [sample for sample in dataset.samples if sample.fingerprint not in trained_on]
    left_out = len(dataset.samples) - len(samples)
    if not samples:
        raise InputError(
            f"{data}: the model was trained on all {left_out} images; --split train scores them"
        )
    if left_out:
        log.warning("left out %d images that the model was trained on", left_out)
    if tuned_on := len(set(model.info.validated_on) & {sample.fingerprint for sample in samples}):
        log.info("%d of these images chose the model's weights and threshold", tuned_on)

    found, failures = detect_samples(model, samples, scale)
    threshold = model.threshold if conf is None else conf
    scores = score(list(found), list(found.values()), dataset.names, threshold)
    return Evaluation(
        scores, chosen or "all", model.engine, left_out, dataset.unreadable + failures
    )


def detect_samples(
    model: Model, samples: Sequence[Sample], scale: float | None = None
) -> tuple[dict[Sample, Detections], tuple[str, ...]]:
    """Detections down to the lowest scored confidence, and why any image has none."""
    found, failures = {}, []
    paths = [sample.path for sample in samples]
    results = model.map(lambda _index, _photo, seen: seen, paths, conf=SCORE_FLOOR, scale=scale)
    with progress_bar("scoring") as advance:
        for done, (sample, result) in enumerate(zip(samples, results, strict=True), 1):
            if isinstance(result, InputError):
                log.warning("left out %s", result)
                failures.append(str(result))
            else:
                found[sample] = result
            advance(done / len(samples), "")
    if not found:
        raise InputError(f"no image could be read; the first: {failures[0]}")
    return found, tuple(failures)


def _read_split(layout: Layout, split: str | None, model: Model) -> Dataset:
    if split is None or split in layout.splits:
        return read_dataset(layout, [split or "train"])
    if split == "val" and "train" in layout.splits:  # the images that training held out
        dataset, held_out = read_dataset(layout, ["train"]), set(model.info.validated_on)
        if samples := [sample for sample in dataset.samples if sample.fingerprint in held_out]:
            return replace(dataset, samples=tuple(samples))
    raise InputError(f"{layout.root}: has no split {split!r}, only {', '.join(layout.splits)}")


def _with_classes_of(model: Model, dataset: Dataset, layout: Layout) -> Dataset:
    """Number the data's classes as the model does, matching them by name."""
    names = model.names
    if dataset.names and not set(dataset.names) & set(names):
        if not all(name.isdecimal() and int(name) < len(names) for name in dataset.names):
            raise InputError(
                f"{layout.root}: its classes ({', '.join(dataset.names)}) are not the model's "
                f"({', '.join(names)}); classes match by name"
            )
        log.warning("the labels name no classes, so their numbers are taken as the model's")
        dataset = replace(dataset, names=tuple(names[int(name)] for name in dataset.names))
    if unknown := [name for name in dataset.names if name not in names]:
        log.warning("the model has no class %s: those objects count as missed", ", ".join(unknown))
    return dataset.renumbered(names)
