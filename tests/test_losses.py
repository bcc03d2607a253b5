"""Assigners and losses, on cases worked by hand."""

import math
from dataclasses import replace

import pytest
import torch
from builders import targets
from hypothesis import given
from hypothesis import strategies as st
from torchvision import ops

from fieldlens.networks import Prediction
from fieldlens.training.assigners import pairs
from fieldlens.training.assigners.aligned import TaskAlignedAssigner
from fieldlens.training.assigners.anchors import AnchorAssigner
from fieldlens.training.assigners.atss import AtssAssigner
from fieldlens.training.assigners.simota import SimOtaAssigner
from fieldlens.training.losses.darknet import DarknetLoss
from fieldlens.training.losses.distances import AlignedLoss, GeneralisedFocalLoss
from fieldlens.training.losses.yolox import YoloxLoss
from fieldlens.training.overlap import complete_iou, generalised_iou
from fieldlens.zoo.specs import LossSpec

LN2 = math.log(2)
WEIGHTS = LossSpec(class_weight=1, box_weight=2, side_weight=1)
ALIGNED = TaskAlignedAssigner(min_side=8.02)


def guess(points, boxes, raw=(0, 0, 0, 0, 0), anchors=None, logits=None):
    """One image at stride 8, where every logit is 0 unless it is given."""
    count = len(points)
    return Prediction(
        torch.tensor([boxes]).float(),
        torch.tensor(logits or [0] * count).float().view(1, count, 1),
        torch.tensor(raw).float()[None, :, None].expand(1, -1, count),
        torch.tensor(points).float(),
        torch.full((count,), 8.0),
        torch.zeros(1, count) if len(raw) == 5 else None,
        anchors and torch.tensor(anchors).float(),
    )


def floats(losses):
    return {name: float(value) for name, value in losses.items()}


@given(st.integers(0, 10**6))
def test_overlaps_are_torchvisions(seed):
    corners = torch.rand(2, 20, 4, generator=torch.Generator().manual_seed(seed)) * 50
    first, second = torch.cat([corners[..., :2], corners[..., :2] + corners[..., 2:] + 1], 2)
    torch.testing.assert_close(
        generalised_iou(first, second), ops.generalized_box_iou(first, second).diag()
    )
    torch.testing.assert_close(
        complete_iou(first, second), ops.complete_box_iou(first, second).diag()
    )


def test_ranks_within_groups():
    ranks = pairs.rank_in_group(torch.tensor([1.0, 5, 3, 3, 9]), torch.tensor([7, 2, 7, 7, 2]))
    assert ranks.tolist() == [2, 1, 0, 1, 0]


def test_pairs_found_in_pieces_keep_their_objects(monkeypatch):
    monkeypatch.setattr(pairs, "_CELLS_AT_ONCE", 6)
    table = torch.eye(3, dtype=torch.bool)[[2, 0, 1, 1, 0]]
    objects, points = pairs.find_pairs(table, 3, lambda rows: rows)
    assert (objects.tolist(), points.tolist()) == ([0, 1, 2, 3, 4], [2, 0, 1, 1, 0])


def test_task_alignment_takes_the_best_points_inside():
    found = guess(
        [[4, 4], [12, 4], [4, 12], [28, 4]],
        [[0, 0, 16, 12], [0, 0, 16, 6], [0, 0, 4, 4], [0, 0, 16, 16]],
    )
    assigned = replace(ALIGNED, top=2)(found, targets([0, 0, 16, 16]))
    assert assigned.points.tolist() == [0, 1]
    assert assigned.quality.tolist() == pytest.approx([0.75, 0.75 / 2**6])


def test_a_contested_point_goes_to_the_object_it_overlaps_more():
    found = guess([[12, 12]], [[8, 8, 24, 24]])
    assert ALIGNED(found, targets([[0, 0, 16, 16], [8, 8, 26, 26]])).objects.tolist() == [1]


def test_an_object_between_the_points_gets_the_nearest():
    found = guess([[4, 4], [12, 4]], [[0, 0, 12, 8], [4, 0, 16, 8]])
    assert ALIGNED(found, targets([8.5, 2, 11.5, 5])).points.tolist() == [1]


# Each side believes a half, a quarter and a quarter in 0, 1 and 2 strides: 6 px.
SIDES = [math.log(share) for share in (0.5, 0.25, 0.25)] * 4
TWO_POINTS = [[8, 8], [36, 8]], [[2, 2, 14, 14], [30, 2, 42, 14]]


def test_the_aligned_loss_by_hand():
    losses = AlignedLoss(ALIGNED, generalised_iou, WEIGHTS)(
        guess(*TWO_POINTS, SIDES), targets([0, 0, 16, 16])
    )
    iou = 144 / 256
    # Every side lies at 1 stride, whose bin has a quarter.
    expected = {"class_loss": 2 * LN2, "box_loss": 2 * (1 - iou) * iou, "side_loss": 2 * LN2 * iou}
    assert floats(losses) == pytest.approx(expected)


def test_a_side_between_two_bins_is_shared_by_both():
    losses = AlignedLoss(ALIGNED, generalised_iou, WEIGHTS)(
        guess(*TWO_POINTS, SIDES), targets([2, 2, 14, 14])
    )
    assert losses["side_loss"] == pytest.approx(0.25 * LN2 + 0.75 * 2 * LN2)


def test_the_generalised_focal_loss_by_hand():
    loss = GeneralisedFocalLoss(AtssAssigner(min_side=8), WEIGHTS)
    losses, iou = loss(guess(*TWO_POINTS, SIDES), targets([0, 0, 16, 16])), 144 / 256
    quality_focal = ((iou - 0.5) ** 2 + 0.5**2) * LN2
    expected = {"class_loss": quality_focal, "box_loss": 2 * (1 - iou), "side_loss": 2 * LN2}
    assert floats(losses) == pytest.approx(expected)


def test_atss_takes_priors_a_deviation_above_the_mean():
    # The 64 px priors overlap the box by 1, 7/9, 1/7, 1/15 and 0: the bar is 0.397 + 0.458.
    points = [[32 + gap, 32] for gap in (0, 8, 48, 56, 64)]
    found = guess(points, [[0, 0, 64, 32]] * 5)
    assigned = AtssAssigner(min_side=8)(found, targets([0, 0, 64, 64]))
    assert (assigned.points.tolist(), assigned.quality.tolist()) == ([0], [0.5])
    # With three more that miss, it is 0.248 + 0.403.
    found = guess([*points, [200, 32], [208, 32], [216, 32]], [[0, 0, 64, 32]] * 8)
    assert AtssAssigner(min_side=8)(found, targets([0, 0, 64, 64])).points.tolist() == [0, 1]


def test_simota_takes_as_many_cheap_cells_as_the_ious_add_up_to():
    points = [[4, 4], [12, 4], [4, 12], [12, 12], [28, 4]]
    boxes = [[0, 0, 16, height] for height in (14, 12, 10, 2, 16)]
    # 2.375 makes two. The last cell fits best, but lies outside the centre region.
    assigned = SimOtaAssigner()(guess(points, boxes), targets([0, 0, 16, 16]))
    assert (assigned.points.tolist(), assigned.quality.tolist()) == ([0, 1], [0.875, 0.75])
    doubtful = guess(points, boxes, logits=[0, -3, 0, 0, 0])
    assert SimOtaAssigner()(doubtful, targets([0, 0, 16, 16])).points.tolist() == [0, 2]


def test_simota_gives_a_contested_cell_to_the_cheaper_object():
    found = guess([[12, 12]], [[8, 8, 24, 24]])
    assert SimOtaAssigner()(found, targets([[0, 0, 16, 16], [8, 8, 26, 26]])).objects.tolist() == [
        1
    ]


@pytest.mark.parametrize(
    ("focal", "objectness"),
    [({}, 3), ({"focal_gamma": 2}, 3 / 4), ({"focal_gamma": 2, "focal_alpha": 0.25}, 1.75 / 4)],
)
@pytest.mark.parametrize("is_calm", [False, True])
def test_the_yolox_loss_by_hand(focal, objectness, is_calm):
    found = guess([[4, 4], [60, 4], [68, 4]], [[0, 0, 16, 8]] * 3)
    loss = YoloxLoss(SimOtaAssigner(), replace(WEIGHTS, **focal))
    # The centre is one stride from the cell's corner, and each side two strides long.
    absolute = 2 * 1 + 2 * LN2 if is_calm else 0
    expected = {"object_loss": objectness * LN2, "class_loss": LN2, "box_loss": 2 * 0.75 + absolute}
    assert floats(loss(found, targets([0, 0, 16, 16], is_calm=is_calm))) == pytest.approx(expected)


ON_ANCHORS = guess(
    [[12, 12], [12, 12], [12, 12], [20, 12], [28, 28]],
    [[6, 6, 22, 14], [0, 0, 1, 1], [0, 0, 1, 1], [6, 6, 22, 20], [0, 0, 1, 1]],
    anchors=[[16, 8], [8, 8], [4, 4], [16, 16], [16, 16]],
)


@pytest.mark.parametrize(("also_above", "points"), [(1, [0]), (0.213, [0, 1])])
def test_anchors_are_chosen_by_shape_in_the_centres_cell(also_above, points):
    assert AnchorAssigner(also_above)(ON_ANCHORS, targets([6, 6, 22, 22])).points.tolist() == points


@pytest.mark.parametrize(
    ("term", "box_loss"),
    [
        # The object covers a quarter of the frame, and is twice as tall as its anchor.
        ("squared", 1.75 * (2 * LN2 + LN2**2 / 2)),
        ("absolute", 1.75 * (2 * LN2 + LN2)),
        ("ciou", 0.5 + 16 / 512 + 0.04196**2 / 0.54196),
    ],
)
def test_the_darknet_loss_by_hand(term, box_loss):
    losses = DarknetLoss(AnchorAssigner(), term, WEIGHTS)(ON_ANCHORS, targets([6, 6, 22, 22]))
    # The fourth guess overlaps by 0.875, and so is not counted as background.
    expected = {"object_loss": 4 * LN2, "class_loss": LN2, "box_loss": 2 * box_loss}
    assert floats(losses) == pytest.approx(expected, rel=1e-4)
