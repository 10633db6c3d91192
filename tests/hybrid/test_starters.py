"""The figures of the starters' model card. Run with `-m slow -s` to see them."""

import pytest
import torch

import hvdm_core
from hvdm_core.hybrid.conditions import Condition
from hvdm_core.hybrid.pipeline import Sampling, generate, reconstruct, sample_window, seeded_noise

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def clips(shared_data):
    """The centre 256x256 of each validation clip's first 32 frames."""
    clips = {}
    for path in sorted((shared_data / "validation/rgb-clips").iterdir()):
        frames = hvdm_core.read_video(path, count=32).frames
        top, left = ((side - 256) // 2 for side in frames.shape[1:3])
        clips[path.stem] = frames[:, top : top + 256, left : left + 256]
    return clips


def made(*models, **request):
    return torch.cat(list(generate(*models, **request)))


def psnr(a, b):
    return -10 * (a - b).square().mean().log10()


def steps(video):
    """The mean absolute change into each frame, in levels of 255."""
    return video.diff(dim=0).abs().mean((1, 2, 3)) * 255


def shown(name, values):
    values = torch.stack(list(values))
    print(f"\n{name}: mean {values.mean():.3g}, median {values.median():.3g};", *(f"{x:.3g}" for x in values))
    return values


@pytest.fixture(scope="module")
def real_step(clips):
    return shown("real steps", (steps(clip[:16]).median() for clip in clips.values())).median()


def test_reconstruction(autoencoder, clips):
    scores = {name: psnr(next(reconstruct(autoencoder, [clip[:16]])), clip[:16]) for name, clip in clips.items()}
    assert shown("PSNR", scores.values()).mean() >= 32
    unseen = ("mdn_flower", "sollevante")  # No other shot of these films is in the training set.
    assert shown("PSNR, unseen films", (scores[name] for name in scores if name.startswith(unseen))).mean() >= 32


def test_samples_move_and_differ_by_seed(autoencoder, denoiser, real_step):
    videos = [made(autoencoder, denoiser, seed=seed) for seed in range(16)]
    assert shown("steps", (steps(video).median() for video in videos)).median() >= real_step / 4
    assert shown("PSNR between seeds", map(psnr, videos, videos[1:])).max() < 20


def test_image_to_video_and_the_dial(autoencoder, denoiser, clips):
    images, motion = [clip[0] for clip in clips.values()], []
    for dial in (0.1, 0.5, 0.9):
        videos = [made(autoencoder, denoiser, image=x, dynamics=dial, seed=seed) for seed, x in enumerate(images)]
        second = shown(f"second frame at {dial}", (psnr(video[1], x) for video, x in zip(videos, images, strict=True)))
        assert dial > 0.1 or second.min() >= 22
        motion.append(shown(f"steps at {dial}", (steps(video).mean() for video in videos)).mean())
    assert motion == sorted(motion) and motion[2] >= 2 * motion[0]


def test_long_video(autoencoder, denoiser, real_step):
    videos = [made(autoencoder, denoiser, frames=128, seed=seed) for seed in range(8)]
    changes = list(map(steps, videos))
    medians = shown("median steps", (change.median() for change in changes))
    joins = shown("worst join over the median step", (change[15::16].max() / change.median() for change in changes))
    contrast = shown("last frame's contrast over the first's", (video[-1].std() / video[0].std() for video in videos))
    assert medians.median() >= real_step / 4
    assert joins.max() <= 3
    assert contrast.min() > 0.5


def test_the_default_sampler_is_as_exact_as_a_hundred_ddim_steps(denoiser):
    def solved(**sampling):
        return sample_window(denoiser, (32, 4, 16, 32, 32), Condition(), Sampling(**sampling), seeded_noise(0))

    exact = solved(solver="ddim", steps=1000).flatten(1)
    default, ddim = (
        shown(name, (latent.flatten(1) - exact).norm(dim=1) / exact.norm(dim=1))
        for name, latent in (("default", solved()), ("DDIM", solved(solver="ddim", steps=100)))
    )
    assert default.mean() <= ddim.mean()
