"""Harder crops for a training that would otherwise learn its objects by heart.

They slow a short training, so they go by how often each object will be seen.
"""

from dataclasses import replace

import numpy as np

from fieldlens.zoo import Augmentation

_MOST_MIXUP, _MIXUP_ENDS_AT = 0.4, 0.9


def recipe_for_crop(
    recipe: Augmentation, crops_per_object: float, rng: np.random.Generator, spent: float = 0.0
) -> Augmentation:
    """`crops_per_object` is over the whole budget, and `spent` the share of that which is used."""
    need = crops_per_object / recipe.variety_at if recipe.variety_at else 0
    if not need or rng.random() >= need:
        return recipe
    low, high = sorted(recipe.scale_range)
    mixup = _MOST_MIXUP * min(1, need - 1) if spent < _MIXUP_ENDS_AT else 0
    return replace(
        recipe,
        quarter_turns=recipe.quarter_turns or recipe.symmetry not in ("mirror", "none"),
        zoom=0.4 * recipe.zoom,
        scale_range=(0.6 * low, 1.3 * high),
        stretch=max(recipe.stretch, 0.2),
        hue=max(recipe.hue, 0.02),
        contrast=max(recipe.contrast, 0.3),
        mixup=max(recipe.mixup, mixup),
    )
