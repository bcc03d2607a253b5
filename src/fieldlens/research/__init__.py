"""Comparing and understanding models: ablations, heat maps and costs."""

from fieldlens.research.ablation import ablate
from fieldlens.research.catalogue import list_models
from fieldlens.research.heat_maps import explain

__all__ = ["ablate", "explain", "list_models"]
