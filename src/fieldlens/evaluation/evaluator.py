"""Score any detector on the images of a data set that it was not trained on."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, get_args

from fieldlens.core.detections import Detections, Detector
from fieldlens.core.errors import InputError
from fieldlens.core.files import PathLike
from fieldlens.core.images import ImageLike, as_photo
from fieldlens.core.nms import SCORE_FLOOR
from fieldlens.core.progress import progress_bar
from fieldlens.datasets import Dataset, Sample, read_dataset
from fieldlens.datasets.duplicates import count_leaking
from fieldlens.datasets.layout import Layout, find_layout
from fieldlens.datasets.paths import split_named
from fieldlens.datasets.regions import with_regions
from fieldlens.evaluation.conditions import Condition, WeatheredPhoto, conditions_for
from fieldlens.evaluation.matches import Match
from fieldlens.evaluation.predictions import read_predictions
from fieldlens.evaluation.scores import HEADLINE, Scores, score
from fieldlens.runtime import Model
from fieldlens.runtime.model import check_options, load_for
from fieldlens.runtime.model_file import USUAL_THRESHOLD
from fieldlens.runtime.predictor import DetectorLike, Predictor

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Evaluation:
    scores: Scores
    split: str
    engine: str
    left_out: int
    """Images that the model was trained on, and that were not scored."""
    unreadable: tuple[str, ...]
    conditions: dict[Condition, Scores] = field(default_factory=dict)

    def as_json(self) -> dict[str, Any]:
        return {
            "split": self.split,
            "engine": self.engine,
            "left_out": self.left_out,
            "unreadable": list(self.unreadable),
            **self.scores.as_json(),
            "conditions": [
                condition._asdict()
                | {key: getattr(under.overall, key) for key in HEADLINE}
                | {"count_mae": under.count_mae}
                for condition, under in self.conditions.items()
            ],
        }


def evaluate(
    data: PathLike,
    model: DetectorLike = None,
    *,
    predictions: PathLike | None = None,
    ids: PathLike | None = None,
    split: str | None = None,
    conf: float | None = None,
    scale: float | None = None,
    weather: Sequence[str] = (),
    strengths: Sequence[float] = (),
    match: str | None = None,
) -> Evaluation:
    """Score a split: by default test, else val, else the whole folder.

    Images that the model was trained on are left out, unless `split` is "train". Precision,
    recall and counts are at `conf`, by default of the boxes that the model gives. Each `weather`
    is scored as well, at each of `strengths`. `predictions` are COCO results, in place of a model.
    `match` is "iou" or "centre"; the second is the default for points, and a model of centres.

    `model` may be any function from an RGB array to `Detections`. Its attributes `names` and
    `threshold` are used if it has them; with no `names`, it must number classes as the data does.
    """
    check_options(conf, scale)
    if match not in (None, *get_args(Match)):
        raise InputError(f"match must be iou or centre, not {match!r}")
    layout = find_layout(data)
    conditions = conditions_for([weather] if isinstance(weather, str) else weather, strengths)
    chosen = choose_split(layout, split)
    if predictions and model is None and not (conditions or scale):
        return _evaluate_predictions(layout, chosen, Path(predictions), ids, conf, match)
    if predictions or ids or model is None:
        raise InputError(
            "give --model (with any --weather or --scale), or --predictions (with any --ids)"
        )
    detector: Detector = load_for(model, is_many=True)
    # Only a model knows which images it has seen.
    if isinstance(detector, Model):
        engine, trained_on = detector.engine, set(detector.info.trained_on)
        validated_on = set(detector.info.validated_on)
    else:
        engine, trained_on, validated_on = "custom detector", set(), set()
    dataset = with_classes_of(detector, _read_split(layout, chosen, validated_on), layout)

    samples = [s for s in dataset.samples if chosen == "train" or s.fingerprint not in trained_on]
    left_out = len(dataset.samples) - len(samples)
    if not samples:
        raise InputError(
            f"{data}: the model was trained on all {left_out} images; --split train scores them"
        )
    if left_out:
        log.warning("left out %d images that the model was trained on", left_out)
    if tuned_on := len(validated_on & {sample.fingerprint for sample in samples}):
        log.info("%d of these images chose the model's weights and threshold", tuned_on)

    threshold = Predictor(detector, conf).threshold

    own = detector if isinstance(detector, Model) else None
    by = _match_for(dataset, match, own)
    counts = own.counted if own and conf is None else None

    def scored(found: dict[Sample, Detections]) -> Scores:
        boxes = list(found.values())
        return score(list(found), boxes, dataset.names, threshold, match=by, counts=counts)

    found, failures = detect_samples(detector, samples, scale)
    scores = replace(scored(found), leaking=_leaking(list(found), layout, chosen, left_out))
    under = {c: scored(detect_samples(detector, list(found), scale, c)[0]) for c in conditions}
    unreadable = dataset.unreadable + failures
    return Evaluation(scores, chosen or "all", engine, left_out, unreadable, under)


def _match_for(dataset: Dataset, asked: str | None, model: Model | None = None) -> Match:
    if asked:
        return "centre" if asked == "centre" else "iou"
    return "centre" if dataset.has_points or (model and model.info.finds_centres) else "iou"


def _evaluate_predictions(
    layout: Layout,
    split: str | None,
    path: Path,
    ids: PathLike | None,
    conf: float | None,
    match: str | None,
) -> Evaluation:
    dataset = with_regions(_read_split(layout, split, set()))
    key = Path(ids) if ids else None
    found = read_predictions(path, key, dataset, _own_coco_file(layout, dataset))
    threshold, by = USUAL_THRESHOLD if conf is None else conf, _match_for(dataset, match)
    scores = score(dataset.samples, found, dataset.names, threshold, match=by)
    scores = replace(scores, leaking=_leaking(dataset.samples, layout, split))
    return Evaluation(scores, split or "all", path.name, 0, dataset.unreadable)


def choose_split(layout: Layout, asked: str | None) -> str | None:
    """By default test, else val, else None for the whole folder."""
    if asked:
        return split_named(asked) or asked
    return next(filter(layout.splits.get, ("test", "val")), None)


def detect_samples(
    detector: Detector,
    samples: Sequence[Sample],
    scale: float | None = None,
    condition: Condition | None = None,
    lowest: float = 0.0,
) -> tuple[dict[Sample, Detections], tuple[str, ...]]:
    """Detections down to the lowest scored confidence, and why any image has none."""
    found, failures = {}, []
    images: list[ImageLike] = [
        WeatheredPhoto(s, condition) if condition else s.path for s in samples
    ]
    # A model stops at that floor by itself, before its scores are calibrated.
    predictor = Predictor(detector, lowest if isinstance(detector, Model) else SCORE_FLOOR, scale)
    results = predictor.map(predictor, images, as_photo)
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


def _own_coco_file(layout: Layout, dataset: Dataset) -> Path | None:
    listed = (layout.indexes.labels.get(sample.path) for sample in dataset.samples)
    files = {labels[0].file for labels in listed if labels and labels[0].format == "coco"}
    return files.pop() if len(files) == 1 else None


def _leaking(scored: Sequence[Sample], layout: Layout, split: str | None, left_out: int = 0) -> int:
    """In a folder with no splits, the training images are those that were left out, if any."""
    if split == "train" or not (split or left_out):
        return 0
    paths = [sample.path for sample in scored]
    own = set(paths)
    learnt = [path for path in layout.splits.get("train", []) if path not in own]
    return count_leaking(paths, learnt)


def _read_split(layout: Layout, split: str | None, validated_on: set[str]) -> Dataset:
    if split is None or split in layout.splits:
        return read_dataset(layout, [split or "train"])
    if split == "val" and "train" in layout.splits:  # the images that training held out
        dataset = read_dataset(layout, ["train"])
        if samples := [sample for sample in dataset.samples if sample.fingerprint in validated_on]:
            return replace(dataset, samples=tuple(samples))
    raise InputError(f"{layout.root}: has no split {split!r}, only {', '.join(layout.splits)}")


def with_classes_of(detector: Detector, dataset: Dataset, layout: Layout) -> Dataset:
    """Number the data's classes as the detector does, matching them by name."""
    names = list(getattr(detector, "names", ()))
    if not set(dataset.names) <= set(names):  # a model may have learnt a class called region
        dataset = with_regions(dataset)
    is_numbered = all(name.isdecimal() for name in dataset.names)
    if isinstance(detector, Model) and detector.info.is_generic:
        return dataset.as_one_class(names[0])
    if not names:
        if is_numbered and "yolo" in dataset.formats:  # the split may lack some of the numbers
            names = list(map(str, range(1 + max(map(int, dataset.names), default=0))))
        return dataset.renumbered(names)
    if dataset.names and not set(dataset.names) & set(names):
        if not is_numbered or max(map(int, dataset.names)) >= len(names):
            raise InputError(
                f"{layout.root}: its classes ({', '.join(dataset.names)}) are not the model's "
                f"({', '.join(names)}); classes match by name"
            )
        log.warning("the labels name no classes, so their numbers are taken as the model's")
        dataset = replace(dataset, names=tuple(names[int(name)] for name in dataset.names))
    if unknown := [name for name in dataset.names if name not in names]:
        log.warning("the model has no class %s, so it misses those objects", ", ".join(unknown))
    return dataset.renumbered(names)
