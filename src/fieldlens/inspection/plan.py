"""What `train` will choose for a data set, in words."""

import numpy as np

from fieldlens.core.boxes import area
from fieldlens.core.views import plan_views
from fieldlens.datasets.object_sizes import choose_crop, choose_head_levels, choose_minutes
from fieldlens.datasets.trainability import Trainable


def describe_plan(data: Trainable) -> list[str]:
    train, val, sizes = data.train, data.val, data.sizes
    sides = np.concatenate([np.sqrt(area(s.objects.xyxy)) * sizes.scale_for(s.size) for s in train])
    usual = min(train, key=lambda sample: abs(max(sample.size) - sizes.long_side)).size
    view = plan_views(usual, sizes)[0]
    tiles = f", in {len(view.tiles)} tiles" if len(view.tiles) > 1 else ""
    heads = "one head" if choose_head_levels(sizes) == 1 else "two heads"
    plan = [
        f"Scale {sizes.scale:.3g}, which puts the smallest tenth of the objects at "
        f"{np.percentile(sides, 10):.0f} px and the median at {sizes.object_size:.0f}. A "
        f"{usual[0]}x{usual[1]} photo is seen at {view.size[0]}x{view.size[1]}{tiles}.",
        f"Crops of {choose_crop(sizes)} px and {heads}, since the longest objects need about "
        f"{sizes.reach} px at that scale.",
    ]
    if sizes.zoom_out > 1:
        plan.append(f"A second view, {sizes.zoom_out:.1f} times smaller, for objects past that.")
    if not val:
        plan.append("Validation on about a tenth of the images, since no val split has objects.")
    elif len(val) > data.validation_limit:
        plan.append(f"Validation on {data.validation_limit} of the val split's {len(val)} images.")
    else:
        plan.append(f"Validation on the val split, of {len(val)} images.")
    minutes = choose_minutes(len(train))
    return [*plan, f"{minutes} minutes for {len(train)} images, unless a budget is given."]
