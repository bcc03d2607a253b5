"""Harder crops for a training that would otherwise learn its objects by heart.

They slow a short training, so their share goes by how often each object will be seen.
"""

from dataclasses import replace

from fieldlens.zoo import Augmentation

_MIXUP_ENDS_AT = 0.9


def varied_share(recipe: Augmentation, crops: float, objects: int) -> float:
    """Of a training of so many `crops` in all, on so many labelled `objects`."""
    return min(1.0, crops / objects / recipe.variety_at) if recipe.variety_at else 0.0


def varied(recipe: Augmentation, spent: float = 0.0) -> Augmentation:
    """`spent` is the share of the budget that is used."""
    low, high = sorted(recipe.scale_range)
    return replace(
        recipe,
        quarter_turns=True,
        zoom=0.4 * recipe.zoom,
        scale_range=(0.6 * low, 1.3 * high),
        stretch=max(recipe.stretch, 0.2),
        hue=max(recipe.hue, 0.02),
        contrast=max(recipe.contrast, 0.3),
        mixup=max(recipe.mixup, 0.4 * (spent < _MIXUP_ENDS_AT)),
    )
