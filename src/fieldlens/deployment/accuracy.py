"""The check that an exported or quantised model has to pass."""

from collections.abc import Sequence

from fieldlens.datasets import Sample
from fieldlens.evaluation import Scores, score
from fieldlens.evaluation.evaluator import detect_samples
from fieldlens.runtime import Model

MAX_AP_DROP = 0.01
"""Of AP50-95."""


def score_model(model: Model, samples: Sequence[Sample]) -> Scores:
    """At the threshold that suits these samples best."""
    found, _ = detect_samples(model, samples)
    return score(list(found), list(found.values()), model.names)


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
