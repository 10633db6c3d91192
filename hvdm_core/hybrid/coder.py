"""The window coder: what our small autoencoders add to the paper's.

A fixed linear path takes each 8x8 block of a whole window to its principal components and back, so training
starts near 29 dB instead of from grey. Convolutions over the blocks learn what that path misses, and join the
transformers' cells. A latent's frame axis therefore holds components, strongest first, not moments.
"""

import math

import torch
from einops import rearrange
from torch import Tensor, nn

from ..layers.model import Operations
from .config import LATENT_CHANNELS, PATCH, AutoencoderConfig, CoderConfig
from .transformer import FeedForward

_SPREAD = 0.125  # About a latent's standard deviation; the networks work at unit scale.


class LocalBlock(nn.Module):
    """[..., h, w, D] -> the same: a depthwise convolution and a gated MLP."""

    def __init__(self, width: int, kernel: int, ops: Operations) -> None:
        super().__init__()
        self.mix = ops.Conv2d(width, width, kernel, padding=kernel // 2, groups=width)
        self.feed = FeedForward(width, width * 3 // 2, ops)

    def forward(self, x: Tensor) -> Tensor:
        return self.feed(x + self.mix(x.flatten(0, -4).movedim(-1, 1)).movedim(1, -1).reshape(x.shape))


class WindowCoder(nn.Module):
    basis: Tensor
    gains: Tensor

    def __init__(self, config: AutoencoderConfig, coder: CoderConfig, ops: Operations) -> None:
        super().__init__()
        self.window = config.window
        codes, folded = LATENT_CHANNELS * config.window, config.width * config.window
        self.register_buffer("basis", torch.zeros(codes, config.window * PATCH * PATCH * 3))
        self.register_buffer("gains", torch.ones(codes))
        self.gather = LocalBlock(config.width, 3, ops)
        self.analyse = nn.Sequential(
            ops.Linear(folded, coder.width),
            *(LocalBlock(coder.width, 3, ops) for _ in range(coder.encoder_depth)),
            ops.Linear(coder.width, codes),
        )
        self.synthesise = nn.Sequential(
            ops.Linear(codes, coder.width),
            *(LocalBlock(coder.width, 3, ops) for _ in range(coder.decoder_depth)),
            ops.Linear(coder.width, folded),
        )
        self.scatter = nn.Sequential(LocalBlock(config.width, 3, ops), LocalBlock(config.width, 3, ops))

    def encode(self, patches: Tensor, tokens: Tensor) -> Tensor:
        """float32 patches [B, T, h, w, 192] and tokens [B, T, h, w, D] -> float32 [B, T, h, w, 4] in -1..1."""
        learned = self.analyse(_fold(self.gather(tokens))).float() * _SPREAD
        with torch.autocast(patches.device.type, enabled=False):
            linear = _fold(patches) @ self.basis.to(patches).T * self.gains.to(patches)
        return self._unfold((linear + learned).clamp(-1, 1))

    def tokens(self, latent: Tensor, dtype: torch.dtype) -> Tensor:
        """[B, T, h, w, 4] -> tokens for the decoder's transformer."""
        return self._unfold(self.synthesise((_fold(latent) / _SPREAD).to(dtype)))

    def patches(self, latent: Tensor, detail: Tensor) -> Tensor:
        """The linear path's patches, plus the networks' `detail`."""
        with torch.autocast(latent.device.type, enabled=False):
            linear = _fold(latent) / self.gains.to(latent) @ self.basis.to(latent)
        return torch.add(self._unfold(linear), detail, alpha=_SPREAD)

    def fit(self, patches: Tensor) -> None:
        """Set the linear path from sample patches [B, T, h, w, 192].

        Cosines along time keep a still picture exactly still; each gets its own principal components in space.
        """
        frame = torch.arange(self.window, dtype=torch.float64)
        cosines = nn.functional.normalize(torch.cos(math.pi * frame[:, None] * (frame + 0.5) / self.window))
        spectra = (cosines.float() @ rearrange(patches, "b t h w d -> t (b h w d)")).view(self.window, -1, 192)
        variances, shapes = torch.linalg.eigh((spectra.mT @ spectra).double() / spectra.shape[1])
        best = variances.flatten().topk(len(self.basis))
        rate, index = best.indices // 192, best.indices % 192
        basis = (cosines[rate, :, None] * shapes[rate, :, index][:, None]).flatten(1)
        # Weak components are lifted above the sampler's last noise level, yet stay weaker than the strong ones.
        deviations = best.values.clamp_min(best.values[0] * 1e-6 + 1e-12).sqrt()
        gains = 0.95 / basis.shape[1] ** 0.5 * (deviations[0] / deviations) ** 0.6
        # The three that carry a block's mean colour go first, since sampler previews read latent frame 0.
        flatness = basis.view(len(basis), -1, 3).sum(1).norm(dim=1)
        order = (flatness < flatness.topk(3).values[-1]).int().argsort(stable=True)
        self.basis.copy_(basis[order])
        self.gains.copy_(gains[order])

    def _unfold(self, x: Tensor) -> Tensor:
        return rearrange(x, "b h w (t d) -> b t h w d", t=self.window)


def _fold(x: Tensor) -> Tensor:
    return rearrange(x, "b t h w d -> b h w (t d)")
