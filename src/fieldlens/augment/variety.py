"""Harder patches for a training that would otherwise learn its objects by heart.

They slow a short training, so they go by how often each object will be seen.
"""

from dataclasses import replace

import numpy as np

from fieldlens.zoo import Augmentation

_MOST_MIXUP, _MIXUP_ENDS_AT = 0.4, 0.9


def spec_for_patch(
    spec: Augmentation, patches_per_object: float, rng: np.random.Generator, spent: float = 0.0
) -> Augmentation:
    """`patches_per_object` is over the whole budget, of which the share `spent` is used."""
    need = patches_per_object / spec.variety_at if spec.variety_at else 0
    if not need or rng.random() >= need:
        return spec
    low, high = sorted(spec.scale_range)
    mixup = _MOST_MIXUP * min(1, need - 1) if spent < _MIXUP_ENDS_AT else 0
    return replace(
        spec,
        quarter_turns=spec.quarter_turns or spec.symmetry not in ("mirror", "none"),
        zoom=0.4 * spec.zoom,
        scale_range=(0.6 * low, 1.3 * high),
        stretch=max(spec.stretch, 0.2),
        hue=max(spec.hue, 0.02),
        contrast=max(spec.contrast, 0.3),
        mixup=max(spec.mixup, mixup),
    )
