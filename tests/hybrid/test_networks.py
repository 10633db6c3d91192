from dataclasses import replace

import numpy as np
import pytest
import pywt
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from hvdm_core import InputError
from hvdm_core.hybrid.autoencoder import HybridAutoencoder
from hvdm_core.hybrid.config import AutoencoderConfig
from hvdm_core.hybrid.tiling import Joins, in_cells, in_tiles, smooth_joins, tile_starts
from hvdm_core.hybrid.transformer import CrossAttention, double_frames, rotary
from hvdm_core.hybrid.unet import Denoiser, DenoiserConfig
from hvdm_core.hybrid.wavelet import haar

SMALL = AutoencoderConfig(
    window=4, cell=16, tile=32, width=8, heads=1, head_width=4, encoder_depth=1, decoder_depth=1, fusion_depth=1,
    plane_depth=1, plane_heads=1, plane_head_width=4, plane_mlp=8, volume_widths=(4, 4, 4),
)  # fmt: skip


@given(st.tuples(*[st.integers(1, 4)] * 3))
def test_haar_is_pywavelets(halves):
    video = torch.randn(2, 3, *(2 * n for n in halves), generator=torch.Generator().manual_seed(0))
    bands = pywt.dwtn(video.numpy(), "haar", axes=(2, 3, 4))
    assert_close(haar(video), torch.from_numpy(np.stack([bands[name] for name in sorted(bands)], 1)))


@pytest.mark.parametrize(
    ("model", "millions"),
    [
        (lambda: HybridAutoencoder(AutoencoderConfig(fusion="published")), 63.5),
        (lambda: Denoiser(DenoiserConfig(conditions=("previous",))), 673.9),
    ],
)
def test_published_sizes(model, millions):
    with torch.device("meta"):
        assert round(sum(weight.numel() for weight in model().parameters()) / 1e6, 1) == millions


@pytest.mark.parametrize(
    "choice",
    [{}, {"fusion": "published"}, {"fusion": "concat"}, {"triplane": False, "volume": "rgb"}]
    + [{"volume": volume} for volume in ("none", "low", "high", "rgb")],
    ids=str,
)
def test_every_weight_of_every_ablation_takes_part(choice):
    model = HybridAutoencoder(replace(SMALL, **choice))
    model.decode_tile(model.encode_tile(torch.randn(1, 3, 4, 16, 16))).square().mean().backward()
    assert [name for name, weight in model.named_parameters() if weight.grad is None] == []


@pytest.mark.parametrize(("fusion", "changed"), [("attention", [2, 3]), ("published", [1, 3])])
def test_which_frames_see_the_second_pair_of_bands(fusion, changed):
    config = replace(SMALL, fusion=fusion)
    layer, x, volume = (
        CrossAttention(config, 4, "space", torch.nn),
        torch.randn(1, 4, 2, 2, 8),
        torch.randn(1, 2, 2, 2, 4),
    )
    other = volume + torch.tensor([0.0, 1.0]).view(1, 2, 1, 1, 1)
    before, after = (layer(x, v, v, rotary(config, x)) for v in (volume, other))
    assert (before != after).flatten(2).any(2)[0].nonzero().flatten().tolist() == changed
    assert double_frames(torch.tensor([[1, 2]]), fusion == "published")[0, changed].tolist() == [2, 2]


@pytest.mark.parametrize(("fusion", "passed_on"), [("attention", True), ("published", False)])
def test_only_the_papers_fusion_passes_the_low_band_on_as_a_value(fusion, passed_on):
    model = HybridAutoencoder(replace(SMALL, fusion=fusion)).fusion
    for axis in (model.blocks[0].time, model.blocks[0].space):
        torch.nn.init.zeros_(axis.k.weight)
    x, high = torch.randn(1, 4, 2, 2, 8), torch.randn(1, 2, 2, 2, 4)
    one, other = (model(x, {"low": torch.randn_like(high), "high": high}) for _ in range(2))
    assert (not torch.equal(one, other)) == passed_on


@given(st.integers(1, 9), st.integers(1, 70), st.integers(1, 70))
def test_any_size_is_rounded_up_to_windows_and_cells(frames, height, width):
    model = HybridAutoencoder(SMALL).requires_grad_(False)
    latent = model.encode(torch.zeros(1, 3, frames, height, width))
    assert latent.shape == (1, 4, 4 * -(-frames // 4), -(-height // 8), -(-width // 8))
    tiles = []
    assert model.decode(latent, lambda: tiles.append(1)).shape[3:] == (8 * latent.shape[3], 8 * latent.shape[4])
    assert len(tiles) == model.tile_count(frames, height, width)


@given(st.integers(1, 60), st.integers(1, 60), st.integers(8, 20))
def test_tiles_and_cells_put_every_pixel_back_in_its_place(height, width, tile):
    x = torch.arange(float(height * width)).view(1, 1, 1, height, width) / (height * width)
    double = lambda part: part.repeat_interleave(2, -1).repeat_interleave(2, -2)  # noqa: E731
    assert_close(in_tiles(double, x, tile, 1, 2), double(x))
    assert torch.equal(in_cells(lambda cell: cell.movedim(1, -1), x, tile).movedim(-1, 1), x)
    assert all(0 < step <= tile - tile // 8 for step in np.diff(tile_starts(height, tile)))


def test_a_small_step_between_windows_is_spread_and_a_cut_is_not():
    def joined(step, one_shot=False):
        return torch.cat(list(smooth_joins([torch.full((1, 3, 16, 4, 4), x) for x in (0.0, step)], Joins(one_shot))), 2)

    assert_close(joined(0.045).diff(dim=2).max(), torch.tensor(0.005))
    assert_close(joined(0.9, one_shot=True).diff(dim=2).max(), torch.tensor(0.1))
    assert joined(0.5)[0, 0, :, 0, 0].tolist() == [0] * 16 + [0.5] * 16


@pytest.mark.parametrize("folded", [False, True])
@pytest.mark.parametrize("size", [(1, 1), (5, 12), (8, 8)])
def test_the_denoiser_takes_any_size_and_keeps_a_batch_apart(folded, size):
    model = Denoiser(DenoiserConfig(widths=(64, 64), depth=1, embedding_width=8, window=4, folded=folded))
    x, timestep, dial = torch.randn(2, 4, 4, *size), torch.tensor([5, 900]), torch.tensor([0.3, -1])
    out = model(x, timestep, x.flip(0), dial)
    assert_close(out[1:], model(x[1:], timestep[1:], x[:1]), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("shape", [(1, 4, 8, 8), (1, 16, 16, 8, 8), (1, 4, 15, 8, 8), (1, 4, 16, 0, 8)])
def test_a_latent_of_the_wrong_shape_is_named(autoencoder, denoiser, shape):
    for call in (autoencoder.decode, lambda x: denoiser(x, torch.tensor([1]))):
        with pytest.raises(InputError, match=rf"shape \[{shape[0]}, {shape[1]}, "):
            call(torch.zeros(shape))
