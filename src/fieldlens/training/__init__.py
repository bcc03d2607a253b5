"""From labelled photos to a run folder."""

from fieldlens.training.run_folder import Run
from fieldlens.training.workflow import train

__all__ = ["Run", "train"]
