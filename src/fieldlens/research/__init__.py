"""Comparing and understanding models: ablations and heat maps."""

from fieldlens.research.ablation import ablate
from fieldlens.research.heat_maps import explain

__all__ = ["ablate", "explain"]
