import numpy as np
import pytest
import scipy.linalg
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio, structural_similarity
from torchmetrics.image.kid import poly_mmd

from hvdm_core.evaluation import metrics
from hvdm_core.evaluation.distances import frechet_distance, kernel_distance
from hvdm_core.evaluation.scoring import score_clip


def pair(channels=3):
    generator = torch.Generator().manual_seed(0)
    real = torch.rand(3, 12, 9, channels, generator=generator).repeat_interleave(3, 1).repeat_interleave(3, 2)
    return (real + 0.1 * torch.randn(real.shape, generator=generator)).clamp(0, 1), real


def test_psnr_and_ssim_agree_with_scikit_image():
    result, real = pair()
    options = {"channel_axis": 2, "data_range": 1, "gaussian_weights": True, "use_sample_covariance": False}
    expected = np.mean(
        [structural_similarity(a, b, **options) for a, b in zip(result.numpy(), real.numpy(), strict=True)]
    )
    assert metrics.ssim(result, real) == pytest.approx(expected, abs=1e-5)
    assert metrics.psnr(result, real) == pytest.approx(peak_signal_noise_ratio(real.numpy(), result.numpy()), abs=1e-5)
    assert metrics.psnr(real, real) == 100


def test_composites_agree_with_pillow():
    result, real = ((frames * 255).round() for frames in pair(4))
    scores = score_clip(result / 255, real / 255, None)
    for colour in ("black", "white", "lime"):
        flat = [
            np.stack([Image.alpha_composite(Image.new("RGBA", (27, 36), colour), Image.fromarray(f)) for f in frames])
            for frames in (real.byte().numpy(), result.byte().numpy())
        ]
        expected = peak_signal_noise_ratio(flat[0][..., :3], flat[1][..., :3])
        assert scores[f"psnr_over_{colour}"] == pytest.approx(expected, abs=0.02)
    assert scores["alpha_error"] == pytest.approx(np.abs(result.numpy() - real.numpy())[..., 3].mean() / 255)


@given(st.integers(0, 999))
def test_stray_alpha_agrees_with_pillows_boxes(seed):
    noise = np.random.default_rng(seed)
    real, result = (noise.random((3, 7, 9, 4)) > 0.97) * 1.0, noise.random((3, 7, 9, 4))
    outside = result[..., 3].copy()
    for frame, alpha in zip(outside, real[..., 3], strict=True):
        left, top, right, bottom = Image.fromarray(alpha.astype(np.uint8)).getbbox() or (0, 0, 0, 0)
        frame[top:bottom, left:right] = 0
    expected = outside.sum() / result[..., 3].sum()
    assert metrics.stray_alpha(torch.tensor(result), torch.tensor(real)) == pytest.approx(expected)


def test_flicker_ignores_fades_and_hidden_colour():
    def white(alphas):
        return torch.tensor([[[[1.0, 1.0, 1.0, alpha]]] for alpha in alphas])

    assert metrics.flicker(white([0, 0.25, 0.5, 0.75])) == 0
    assert metrics.flicker(white([0.5, 0.75, 0.5, 0.75])) == 0.5
    assert metrics.flicker(torch.rand(4, 5, 5, 4) * torch.tensor([1, 1, 1, 0])) == 0


def features(count, shift, seed, width=24):
    noise = np.random.default_rng(seed)
    return noise.normal(size=(count, width)) @ noise.normal(size=(width, width)) + shift


@pytest.mark.parametrize("counts", [(300, 200), (10, 12)])
def test_frechet_distance_agrees_with_the_matrix_square_root(counts):
    a, b = features(counts[0], 0, 0), features(counts[1], 0.5, 1)
    cov_a, cov_b = np.cov(a.T, bias=True), np.cov(b.T, bias=True)
    expected = np.square(a.mean(0) - b.mean(0)).sum() + np.trace(cov_a + cov_b - 2 * scipy.linalg.sqrtm(cov_a @ cov_b))
    assert frechet_distance(torch.tensor(a), torch.tensor(b)) == pytest.approx(expected.real, rel=1e-6)
    assert frechet_distance(torch.tensor(a), torch.tensor(a + 2)) == pytest.approx(4 * 24)


def test_kernel_distance_agrees_with_torchmetrics():
    a, b = torch.tensor(features(80, 0, 0)), torch.tensor(features(80, 0.5, 1))
    assert kernel_distance(a, b) == pytest.approx(float(poly_mmd(a, b)))
