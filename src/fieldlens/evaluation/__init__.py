"""Scoring any detector against labels."""

from fieldlens.evaluation.evaluator import Evaluation, evaluate
from fieldlens.evaluation.scores import Scores, score

__all__ = ["Evaluation", "Scores", "evaluate", "score"]
