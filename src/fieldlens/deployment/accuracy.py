"""The check that an exported or quantised model has to pass."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from fieldlens.core.detections import Detections
from fieldlens.datasets import Sample
from fieldlens.evaluation import Scores, score
from fieldlens.evaluation.counting import recalibrated, threshold_of
from fieldlens.evaluation.evaluator import detect_samples
from fieldlens.evaluation.matches import Match
from fieldlens.runtime import Model
from fieldlens.runtime.calibration import Calibration
from fieldlens.runtime.model_file import ModelInfo

MAX_AP_DROP = 0.01
"""Of AP50-95."""


def score_model(model: Model, samples: Sequence[Sample]) -> Scores:
    return score_found(model, detect_samples(model, samples)[0])


def score_found(
    model: Model, found: Mapping[Sample, Detections], match: Match | None = None
) -> Scores:
    """A model that is not calibrated is scored at the threshold that suits these samples best."""
    is_calibrated = model.info.calibration is not None
    return score(
        list(found),
        list(found.values()),
        model.names,
        model.threshold if is_calibrated else None,
        match=match or ("centre" if model.info.finds_centres else "iou"),
        counts=model.counted if is_calibrated else None,
    )


def with_calibration(info: ModelInfo, calibration: Calibration) -> ModelInfo:
    return replace(info, calibration=calibration, threshold=threshold_of(calibration))


def after_quantisation(info: ModelInfo, original: Scores, trial: Scores) -> ModelInfo:
    """Quantisation shifts the scores a little, and must not shift the counts."""
    if info.calibration:
        shifted = recalibrated(info.calibration, original.outcomes, trial.outcomes)
        return with_calibration(info, shifted)
    return info if info.is_generic else replace(info, threshold=trial.threshold)


def accuracy(scores: Scores) -> float:
    return scores.overall.ap50_95 or 0.0


def shortfall(original: Scores, trial: Scores) -> str | None:
    """Why the model that was scored in `trial` is refused, if it is."""
    if accuracy(trial) >= accuracy(original) - MAX_AP_DROP:
        return None
    return (
        f"on {len(trial.outcomes)} images its AP50-95 is {accuracy(trial):.3f}, more than "
        f"{MAX_AP_DROP} under the float model's {accuracy(original):.3f}"
    )
