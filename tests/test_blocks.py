"""The papers' blocks, against their formulas worked by hand or written out the slow way."""

import math

import pytest
import torch
from builders import narrow
from torch.nn import functional

from fieldlens.networks import DetectorNetwork, Level
from fieldlens.networks.attention import Cbam, EffectiveSqueeze, ShuffleAttention, Transformer
from fieldlens.networks.backbones import DenseStage
from fieldlens.networks.blocks import PyramidPool, concatenate
from fieldlens.networks.box_coders import CODINGS
from fieldlens.networks.darknets import Focus
from fieldlens.networks.necks import WeightedFusion
from fieldlens.networks.odconv import OdConv


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def sigmoid(value):
    return 1 / (1 + math.exp(-value))


def scrambled(module):
    for parameter in module.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    return module.eval()


def test_cbam_by_hand():
    cbam = Cbam(2).eval()
    first, _, second = cbam.channel
    conv, norm = cbam.spatial
    with torch.no_grad():
        for parameter in cbam.parameters():
            parameter.zero_()
        first.weight[0, 0], second.weight[0, 0], norm.weight[0] = 1, 1, 1
        conv.weight[0, :, 3, 3] = torch.tensor([1.0, -2.0])
    # Channel 0 has mean 1 and maximum 2, so its gate is sigmoid(3); channel 1 keeps a half.
    a, b = 2 * sigmoid(3), 4 * 0.5
    gates = sigmoid(b - 2 * (a + b) / 2), sigmoid(1 - 2 * 0.5)
    result = cbam(torch.tensor([[[[2.0, 0.0]], [[4.0, 2.0]]]])).flatten().tolist()
    assert result == pytest.approx([a * gates[0], 0, b * gates[0], gates[1]], abs=1e-4)


def test_a_new_cbam_halves_every_place_alike():
    cbam, features = Cbam(32), torch.rand(2, 32, 5, 5) + 1
    pooled = features.mean((2, 3), keepdim=True), features.amax((2, 3), keepdim=True)
    by_channel = features * sum(map(cbam.channel, pooled)).sigmoid()
    torch.testing.assert_close(cbam(features), by_channel / 2)


def test_shuffle_attention_is_its_definition():
    block, features = scrambled(ShuffleAttention(256)), torch.randn(2, 256, 5, 7) + 1
    first, second = features.reshape(2 * 64, 4, 5, 7).chunk(2, 1)
    normed = functional.group_norm(second, 2, block.norm_weight, block.norm_bias)
    cw, cb, sw, sb = (vector[:, None, None] for vector in list(block.parameters())[:4])
    halves = [
        first * (cw * first.mean((2, 3), keepdim=True) + cb).sigmoid(),
        second * (sw * normed + sb).sigmoid(),
    ]
    joined = torch.cat(halves, 1).reshape(features.shape)
    torch.testing.assert_close(block(features), functional.channel_shuffle(joined, 2))


def test_a_grafted_shuffle_keeps_the_order_of_channels_when_saved():
    grafted, loaded, features = ShuffleAttention(8), ShuffleAttention(8), torch.randn(1, 8, 3, 3)
    grafted.graft({})
    loaded.load_state_dict(grafted.state_dict())
    torch.testing.assert_close(loaded(features), features * sigmoid(1))


def test_ese_by_hand():
    gate = EffectiveSqueeze(2)
    with torch.no_grad():
        gate.excite.weight[..., 0, 0], gate.excite.bias[:] = torch.eye(2), torch.tensor([0, 5])
    result = gate(torch.tensor([[[[0.0, 3.0]], [[1.0, 2.0]]]])).flatten().tolist()
    assert result == pytest.approx([0, 3 * 4.5 / 6, 1, 2])


def test_the_dense_stage_keeps_its_input_and_adds_its_gated_self():
    stage = DenseStage(Level(1024, 16))
    torch.nn.init.zeros_(stage.gate.excite.weight), torch.nn.init.zeros_(stage.gate.excite.bias)
    features = torch.randn(2, 1024, 6, 6)
    result = stage(features)
    assert (stage.level, result.shape) == ((1120, 32), (2, 1120, 3, 3))
    torch.testing.assert_close(result[:, :1024], 1.5 * functional.avg_pool2d(features, 2))


def test_the_transformer_is_torchs_attention_between_linear_maps():
    block, features = scrambled(Transformer(8)), torch.randn(2, 8, 3, 4)
    attention = torch.nn.MultiheadAttention(8, 4, batch_first=True)
    attention.out_proj = block.merge
    attention.in_proj_weight.data = torch.cat([p[1].weight for p in block.projections])
    attention.in_proj_bias.data = torch.cat([p[1].bias for p in block.projections])
    tokens = features.flatten(2).mT
    tokens = tokens + block.position(tokens)
    tokens = tokens + attention(*(p[0](tokens) for p in block.projections))[0]
    torch.testing.assert_close(block(features).flatten(2).mT, tokens + block.mix(tokens))


@pytest.mark.parametrize("kernels", [1, 4])
def test_odconv_is_its_definition_image_by_image(kernels):
    conv, features = scrambled(OdConv(4, 6, 2, kernels)), torch.randn(3, 4, 8, 8) + 1
    conv.temperature.fill_(2)
    logits = conv.gates(conv.norm(conv.squeeze(features.mean((2, 3)))).relu()) / 2
    for image, row, result in zip(features, logits, conv(features), strict=True):
        choice = row[19:].softmax(0) if kernels > 1 else torch.ones(1)
        kernel = sum(c * k.view(6, 4, 3, 3) for c, k in zip(choice, conv.kernels, strict=True))
        kernel = kernel * row[10:19].sigmoid().view(3, 3)
        plain = functional.conv2d(image * row[:4, None, None].sigmoid(), kernel, None, 2, 1)
        torch.testing.assert_close(result, plain * row[4:10, None, None].sigmoid())


def test_a_grafted_odconv_computes_what_the_plain_one_did():
    conv, weight, features = OdConv(4, 6, 2, 4), torch.randn(6, 4, 3, 3), torch.randn(2, 4, 8, 8)
    conv.graft({"weight": weight})
    plain = functional.conv2d(features, weight, None, 2, 1)
    torch.testing.assert_close(conv(features), plain, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(("weights", "expected"), [([3, 1], [0.75, 0.25]), ([-1, 2], [0, 1])])
def test_fusion_weights_are_rectified_and_normalised(weights, expected):
    weigh = WeightedFusion()
    weigh.weights.data = torch.tensor(weights).float()
    assert torch.cat(weigh([torch.ones(1)] * 2)).tolist() == pytest.approx(expected, abs=1e-4)


def test_pyramid_pooling_is_three_wide_pools():
    features = torch.randn(1, 2, 15, 15)
    pools = [functional.max_pool2d(features, side, 1, side // 2) for side in (13, 9, 5, 1)]
    assert torch.equal(PyramidPool(widest_first=True)(features), torch.cat(pools, 1))


def test_focus_goes_down_before_across():
    assert Focus()(torch.tensor([[[[1, 2], [3, 4]]]])).flatten().tolist() == [1, 3, 2, 4]


def test_concatenating_passes_each_map_its_own_gradient():
    maps, weights = (
        [torch.randn(2, n, 3, 3, requires_grad=True) for n in (2, 3)],
        torch.randn(2, 5, 3, 3),
    )
    gradients = torch.autograd.grad((concatenate(maps) * weights).sum(), maps)
    assert torch.equal(torch.cat(gradients, 1), weights)


@pytest.mark.parametrize(
    ("name", "raw", "box"),
    [
        # Half of each side's belief is in bin 1 and half in bin 2: 1.5 strides.
        ("yolov8n", ([-99, 0, 0] + [-99] * 13) * 4, [0, 16, 48, 64]),
        # The centre is 0.25 and 1 strides from the cell's corner, (16, 32).
        ("yolox-s", [0.25, 1, 0, math.log(2), 0], [12, 32, 28, 64]),
        # The fourth anchor is 30x61, and sigmoid(ln 3) is 0.75.
        ("yolov3", [math.log(3), 0, math.log(2), 0, 0], [-2, 9.5, 58, 70.5]),
        # It is 36x75, and the offset is stretched by 1.1.
        ("yolov4", [math.log(3), 0, 0, 0, 0], [10.4, 2.5, 46.4, 77.5]),
    ],
)
def test_decoding_by_hand(name, raw, box):
    spec, cell = narrow(name).architecture, torch.tensor([[24, 40, 16, 3]])
    raw = torch.tensor(raw).float().view(1, -1, 1)
    found = CODINGS[spec.box_coding](spec).decode(raw, torch.zeros(1, 1, 1), cell)
    assert found.boxes.flatten().tolist() == pytest.approx(box, abs=1e-4)
    assert found.scores.item() == (0.5 if name == "yolov8n" else 0.25)


def test_a_darknets_frozen_stages_keep_their_weights_and_statistics():
    network = DetectorNetwork(narrow("yolov8n", frozen_stride=4).architecture, 1).train()
    network(torch.randint(256, (2, 64, 64, 3), dtype=torch.uint8)).logits.sum().backward()
    frozen, free = (network.backbone.stages[name].down for name in ("P2", "P3"))
    assert (frozen[0].weight.grad, frozen[1].running_mean.any()) == (None, False)
    assert free[0].weight.grad.any()
    assert free[1].running_mean.any()
