"""scout's backbone, optimiser and batches, each alone."""

import numpy as np
import timm
import torch
from safetensors.torch import load_file

from fieldlens.augment import image_cache
from fieldlens.datasets import read_dataset
from fieldlens.datasets.object_sizes import choose_sizes
from fieldlens.networks import DetectorNetwork
from fieldlens.networks.blocks import StridedDepthwise
from fieldlens.training.batches import PatchBatches
from fieldlens.training.optimisers import orthogonalise
from fieldlens.zoo import look_up
from fieldlens.zoo.overrides import changed

SPEC = changed(look_up("scout"), head_levels="P3,P4", crop=64, batch=4)
ARCHITECTURE = SPEC.architecture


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


def test_a_data_set_larger_than_memory_slides_through_it(orchard, monkeypatch):
    samples = read_dataset(orchard, ["train"]).samples
    monkeypatch.setattr(image_cache, "MEMORY_BYTES", 5 * 320 * 256 * 3)
    opened = []
    real = image_cache.PhotoFile
    monkeypatch.setattr(image_cache, "PhotoFile", lambda path: opened.append(path) or real(path))
    batches = PatchBatches(samples, choose_sizes(samples, 320), SPEC, seed=0)
    drawn = [batches(step)[0] for step in range(100)]
    assert batches._cache._decode.cache_info().currsize == 5
    assert len(set(opened)) == len(samples)
    assert np.array_equal(
        PatchBatches(samples, choose_sizes(samples, 320), SPEC, 0)(57)[0], drawn[57]
    )
