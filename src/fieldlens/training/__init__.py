"""From labelled photos to a run folder."""

import os

# The hub client reads this when it is imported, which timm does.
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

from fieldlens.training.run_folder import Run
from fieldlens.training.workflow import train

__all__ = ["Run", "train"]
