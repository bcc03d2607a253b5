"""The network, assigner, loss, optimiser and batches, each alone."""

import math
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import load_file

from fieldlens.datasets import read_dataset
from fieldlens.datasets.sizing import choose_sizes
from fieldlens.networks import DetectorNetwork, Prediction
from fieldlens.networks.blocks import StridedDepthwise
from fieldlens.training import batches as batches_module
from fieldlens.training.assigner import TaskAlignedAssigner
from fieldlens.training.batches import CropBatches, Targets
from fieldlens.training.hardware import Hardware, choose_hardware
from fieldlens.training.learner import Learner
from fieldlens.training.loss import DetectionLoss
from fieldlens.training.optimisers import orthogonalise
from fieldlens.zoo import look_up

ARCHITECTURE, RECIPE = look_up("scout")
ARCHITECTURE, RECIPE = replace(ARCHITECTURE, head_levels=2), replace(RECIPE, crop=64, batch=4)
DEVICES = [
    "cpu",
    *["cuda"] * torch.cuda.is_available(),
    *["mps"] * torch.backends.mps.is_available(),
]


def targets(boxes):
    boxes = torch.tensor(boxes, dtype=torch.float32).reshape(-1, 4)
    return Targets(boxes, *torch.zeros(2, len(boxes), dtype=torch.long))


def prediction(points, boxes):
    count = len(points)
    sides = torch.tensor([0.5, 0.25, 0.25]).log()[:, None].expand(1, 4, 3, count)
    boxes, points = torch.tensor([boxes]).float(), torch.tensor(points).float()
    return Prediction(boxes, torch.zeros(1, count, 1), sides, points, torch.full((count,), 8))


def test_the_assigner_takes_the_best_points_inside():
    guess = prediction(
        [[4, 4], [12, 4], [4, 12], [28, 4]],
        [[0, 0, 16, 12], [0, 0, 16, 6], [0, 0, 4, 4], [0, 0, 16, 16]],
    )
    assigned = TaskAlignedAssigner(top=2)(guess, targets([0, 0, 16, 16]))
    assert assigned.points.tolist() == [0, 1]
    assert assigned.quality.tolist() == pytest.approx([0.75, 0.75 / 2**6])


def test_a_contested_point_goes_to_the_object_it_overlaps_more():
    guess = prediction([[12, 12]], [[8, 8, 24, 24]])
    assigned = TaskAlignedAssigner()(guess, targets([[0, 0, 16, 16], [8, 8, 26, 26]]))
    assert assigned.objects.tolist() == [1]


def test_an_object_between_the_points_gets_the_nearest():
    guess = prediction([[4, 4], [12, 4]], [[0, 0, 12, 8], [4, 0, 16, 8]])
    assert TaskAlignedAssigner()(guess, targets([8.5, 2, 11.5, 5])).points.tolist() == [1]


def test_the_loss_by_hand():
    guess = prediction([[4, 4], [28, 4]], [[0, 0, 16, 8], [0, 0, 1, 1]])
    losses = DetectionLoss(TaskAlignedAssigner(), box_weight=2, side_weight=1)(
        guess, targets([0, 0, 16, 16])
    )
    assert losses["class_loss"] == pytest.approx(2 * math.log(2))
    assert losses["box_loss"] == pytest.approx(2 * 0.5 * 0.5)
    # Two sides lie halfway between bins 0 and 1, and two between bins 1 and 2.
    assert losses["side_loss"] == pytest.approx(0.5 * (1.5 + 2) / 2 * math.log(2))


def test_orthogonalising_evens_out_singular_values():
    matrix = torch.randn(1, 16, 64, generator=torch.Generator().manual_seed(0))
    uneven = matrix * torch.logspace(-1, 0.5, 16)[:, None]
    values = torch.linalg.svdvals(orthogonalise(uneven, torch.float32))
    assert 0.6 < values.min() < values.max() < 1.25


def test_the_cut_and_folded_backbone_computes_what_timm_does(backbone_file):
    original = timm.create_model(ARCHITECTURE.backbone).eval()
    original.load_state_dict(load_file(backbone_file))
    backbone = DetectorNetwork(ARCHITECTURE, 1, backbone_file).backbone.eval()
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    images = 255 * torch.rand(1, 3, 64, 96)
    # The folded stem pads with black; padding here puts that in the original's place too.
    original.conv_stem.padding = (0, 0)
    padded = torch.nn.functional.pad(images, (1, 1, 1, 1))
    _, expected = original.forward_intermediates((padded / 255 - mean) / std, indices=[2, 3])
    torch.testing.assert_close(backbone(images), expected, atol=1e-3, rtol=1e-3)
    assert not backbone.body.conv_stem.weight.requires_grad


def test_the_strided_depthwise_detour_changes_nothing():
    conv = StridedDepthwise(8, 8, 5, 2, 2, groups=8).bfloat16()
    source = torch.randn(2, 8, 13, 12).bfloat16().requires_grad_()
    ours, plain = conv(source), torch.nn.Conv2d.forward(conv, source)
    torch.testing.assert_close(ours, plain, atol=0.02, rtol=0.02)
    gradients = [torch.autograd.grad(result.sum(), source) for result in (ours, plain)]
    torch.testing.assert_close(*gradients, atol=0.02, rtol=0.02)


@pytest.mark.parametrize(
    "hardware",
    [*map(choose_hardware, DEVICES), Hardware(torch.device("cpu"), torch.float32)],
    ids=str,
)
@pytest.mark.parametrize(
    "boxes",
    [
        [],
        [[30, 30, 33, 33]],
        [[x, y, x + 6, y + 6] for x in range(0, 120, 3) for y in range(0, 125, 5)],
    ],
    ids=["empty", "3 px", "1000 boxes"],
)
def test_odd_batches_of_one_train(hardware, boxes):
    torch.manual_seed(0)
    learner = Learner(DetectorNetwork(ARCHITECTURE, 1), RECIPE, hardware)
    image = torch.randint(0, 255, (1, 128, 128, 3), dtype=torch.uint8)
    before = learner.network.neck.laterals[0][0].weight.clone()
    losses = [learner.step(step, image, targets(boxes), 1e-3) for step in range(2)]
    assert all(value.isfinite() for terms in losses for value in terms.values())
    assert learner.is_finite()
    assert not torch.equal(before, learner.network.neck.laterals[0][0].weight)


def test_a_data_set_larger_than_memory_slides_through_it(orchard, monkeypatch):
    samples = read_dataset(orchard, ["train"]).samples
    monkeypatch.setattr(batches_module, "MEMORY_BYTES", 5 * 320 * 256 * 3)
    opened = []
    real = batches_module.PhotoFile
    monkeypatch.setattr(batches_module, "PhotoFile", lambda path: opened.append(path) or real(path))
    batches = CropBatches(samples, choose_sizes(samples, 320), RECIPE, seed=0)
    drawn = [batches(step)[0] for step in range(100)]
    assert batches._decode.cache_info().currsize == 5
    assert len(set(opened)) == len(samples)
    assert np.array_equal(
        CropBatches(samples, choose_sizes(samples, 320), RECIPE, 0)(57)[0], drawn[57]
    )
