import pytest
import torch

from hvdm_core.hybrid.autoencoder import HybridAutoencoder
from hvdm_core.hybrid.config import AutoencoderConfig
from hvdm_core.hybrid.features import feature_pictures, feature_sheet, feature_steps


def autoencoder(**choices):
    torch.manual_seed(0)
    sizes = {"width": 32, "heads": 2, "head_width": 8, "encoder_depth": 1, "decoder_depth": 1, "plane_depth": 1}
    model = HybridAutoencoder(
        AutoencoderConfig(window=4, cell=64, tile=64, volume_widths=(32, 32, 32), **sizes, **choices)
    )
    for parameter in model.parameters():
        if parameter.ndim > 1:
            torch.nn.init.normal_(parameter, std=0.05)
    return model.eval()


@pytest.mark.parametrize(
    ("choices", "rows"),
    [({}, ["triplane", "low", "high", "fused"]), ({"volume": "rgb", "triplane": False}, ["rgb", "fused"])],
)
def test_every_branch_gives_a_picture_of_the_clips_shape(choices, rows):
    model, frames, calls = autoencoder(**choices), torch.rand(5, 70, 21, 3), []
    pictures = feature_pictures(model, frames, lambda: calls.append(1))
    assert list(pictures) == rows
    assert len(calls) == feature_steps(model, 5, 70, 21) == 4
    for picture in pictures.values():
        assert picture.shape == frames.shape
        assert 0 <= picture.min() < 0.3 < 0.7 < picture.max() <= 1
    assert feature_sheet(frames, pictures).shape == (5, 70, 21 * (1 + len(rows)), 3)


def test_fine_detail_shows_in_the_high_band_where_it_lies():
    frames = 0.4 + 0.2 * torch.rand(4, 64, 64, 3, generator=torch.Generator().manual_seed(0)).repeat(1, 1, 2, 1)
    frames[:, 16:24, 104:112] += 0.8 * (torch.arange(8) % 2)[:, None] - 0.4  # Stripes that average to nothing.
    pictures = feature_pictures(autoencoder(), frames)
    change = {name: (picture[:, :, 64:] - picture[:, :, :64]).abs().sum((0, 3)) for name, picture in pictures.items()}
    assert change["low"].max() < 1e-3
    row, column = divmod(int(change["high"].argmax()), 64)
    assert abs(row - 16) <= 8
    assert abs(column - 40) <= 8
