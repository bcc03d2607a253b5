"""From labelled photos to a model: `plan`, `fit`, and `train`, which also writes a run folder."""

from fieldlens.training.loop import fit
from fieldlens.training.planner import plan
from fieldlens.training.run_folder import Run
from fieldlens.training.workflow import train

__all__ = ["Run", "fit", "plan", "train"]
