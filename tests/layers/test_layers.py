import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

from hvdm_core.layers import conv3d
from hvdm_core.layers.basic import GroupNorm, attend
from hvdm_core.transparent.blocks import conv


def error(out, expected):
    return float((out.double() - expected).norm() / expected.norm())


needs_bf16 = pytest.mark.skipif(not torch.ops.mkldnn._is_mkldnn_bf16_supported(), reason="No bf16 on this CPU.")


@needs_bf16
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("shape", [(1, 4, 3, 5), (2, 16, 4, 4)])
def test_winograd_is_the_convolution_also_after_its_weights_are_patched(shape, mode):
    torch.manual_seed(0)
    with mode():
        layer = conv3d.tuned_for_cpu(torch.nn.Conv3d)(128, 160, 3, padding=1).bfloat16()
        x = torch.randn(shape[0], 128, *shape[1:]).bfloat16()
        replace = lambda: setattr(layer, "weight", torch.nn.Parameter(layer.weight.flip(2)))  # noqa: E731
        for patch in (lambda: layer.bias.normal_(), lambda: layer.weight.mul_(-2), replace):
            patch()
            assert error(layer(x), F.conv3d(x.double(), layer.weight.double(), layer.bias.double(), padding=1)) < 0.012
    assert layer in conv3d._prepared


@needs_bf16
@pytest.mark.parametrize("shape", [(1, 4, 1, 1), (2, 8, 3, 5), (2, 8, 11, 12)])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last_3d])
def test_a_wide_convolution_trains_with_the_true_gradients(shape, layout, monkeypatch):
    torch.manual_seed(0)
    layer = conv3d.tuned_for_cpu(torch.nn.Conv3d)(160, 128, 3, padding=1).to(memory_format=layout)
    x, pull = (torch.randn(shape[0], width, *shape[1:]).bfloat16() for width in (160, 128))
    inputs = x.requires_grad_(), layer.weight, layer.bias
    expected = F.conv3d(x.float(), *inputs[1:], padding=1)
    monkeypatch.delattr(F, "conv3d")
    with torch.autocast("cpu", torch.bfloat16):
        out = layer(x)
    results = ((y.detach(), *torch.autograd.grad(y, inputs, pull.to(y))) for y in (out, expected))
    assert max(error(ours, true.double()) for ours, true in zip(*results, strict=True)) < 0.012


def test_a_huge_kernel_cut_up_is_the_convolution():
    layer, x = conv(1000, 1000, torch.nn, 2), torch.randn(2, 1000, 3, 4)
    assert_close(layer(x), F.conv2d(x, layer.weight, layer.bias, 2, 1))


@pytest.mark.parametrize("shape", [(3, 5, 7), (2, 1100, 1000)])
def test_bf16_attention_is_attention(shape):
    torch.manual_seed(0)
    query, key, value = (torch.randn(shape[0], n, 2, 16).bfloat16() for n in (shape[1], shape[2], shape[2]))
    weights = (torch.einsum("bnhd,bmhd->bhnm", query.double(), key.double()) / 4).softmax(-1)
    assert error(attend(query, key, value), torch.einsum("bhnm,bmhd->bnhd", weights, value.double()).flatten(2)) < 0.01


@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize("device", ["cpu"] + ["cuda"] * torch.cuda.is_available())
def test_modulated_group_norm(batch, device):
    norm, x, (scale, shift) = GroupNorm(2, 6), torch.randn(batch, 6, 4, 5) + 1, torch.randn(2, batch, 6)
    torch.nn.init.normal_(norm.weight), torch.nn.init.normal_(norm.bias)
    expected = F.group_norm(x, 2, norm.weight, norm.bias) * (1 + scale[..., None, None]) + shift[..., None, None]
    assert_close(norm(*(y.to(device) for y in (x, scale, shift))).cpu(), expected, atol=1e-4, rtol=1e-4)
