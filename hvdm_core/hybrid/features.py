"""What each branch of the autoencoder holds, as pictures (HVDM's figure 6)."""

import torch
from einops import rearrange
from torch import Tensor
from torch.nn import functional as F

from ..errors import InputError
from .autoencoder import HybridAutoencoder, OnTile
from .config import PATCH
from .pipeline import to_video
from .tiling import pad_to

# The figure's rows, after the video. An ablated autoencoder lacks some, and may have "rgb" for the two bands.
ROWS = ("triplane", "low", "high", "rgb", "fused")


def feature_steps(autoencoder: HybridAutoencoder, frames: int, height: int, width: int) -> int:
    """How often `feature_pictures` calls `on_tile`."""
    window, cell = autoencoder.config.window, autoencoder.config.cell
    return -(-frames // window) * -(-height // cell) * -(-width // cell)


@torch.no_grad()
def feature_pictures(autoencoder: HybridAutoencoder, frames: Tensor, on_tile: OnTile = None) -> dict[str, Tensor]:
    """frames [T, H, W, 3] in 0..1 -> pictures of that shape and range on the CPU, by the names in `ROWS`.

    Red, green and blue are a branch's three principal components. They are fitted on the first window and then
    kept, so a colour means the same throughout the clip.
    """
    if frames.ndim != 4 or frames.shape[-1] != 3 or not frames.numel():
        raise InputError(f"Need RGB frames [frames, height, width, 3], not {list(frames.shape)}.")
    window = autoencoder.config.window
    palettes: dict[str, tuple[Tensor, Tensor]] = {}
    pictures: dict[str, Tensor] = {}
    for start in range(0, len(frames), window):
        part = frames[start : start + window]
        for name, tokens in _branches(autoencoder, part, on_tile).items():
            if name not in palettes:
                palettes[name], pictures[name] = _palette(tokens), torch.empty(frames.shape)
            mean, axes = palettes[name]
            colours = rearrange(((tokens - mean) @ axes + 0.5).clamp(0, 1), "t h w c -> t c h w")
            enlarged = F.interpolate(colours, scale_factor=PATCH).movedim(1, -1)
            pictures[name][start : start + window] = enlarged[:, : frames.shape[1], : frames.shape[2]]
    return pictures


def feature_sheet(frames: Tensor, pictures: dict[str, Tensor]) -> Tensor:
    """The video and its pictures side by side, [T, H, (1 + branches) * W, 3]."""
    return torch.cat([frames.cpu().float(), *pictures.values()], dim=2)


def _branches(autoencoder: HybridAutoencoder, frames: Tensor, on_tile: OnTile) -> dict[str, Tensor]:
    """At most one window -> tokens [T, H/8, W/8, D], rounded up."""
    window, cell = autoencoder.config.window, autoencoder.config.cell
    length, height, width, _ = frames.shape

    def one(part: Tensor) -> dict[str, Tensor]:
        stages = autoencoder.branches(part.to(autoencoder.device))
        if on_tile:
            on_tile()
        return {name: stages[name][0].cpu() for name in ROWS if name in stages}

    video = pad_to(to_video(frames.float()), window, cell)
    grid = [[one(part) for part in row.split(cell, 4)] for row in video.split(cell, 3)]
    result = {}
    for name in grid[0][0]:
        tokens = torch.cat([torch.cat([part[name] for part in row], 2) for row in grid], 1)
        tokens = tokens.repeat_interleave(window // len(tokens), 0)  # The wavelet halves time.
        result[name] = tokens[:length, : -(-height // PATCH), : -(-width // PATCH)].float()
    return result


def _palette(tokens: Tensor) -> tuple[Tensor, Tensor]:
    """The mean [D], and axes [D, 3] along which 2.5 standard deviations each way span 1."""
    flat = tokens.flatten(0, -2)
    mean = flat.mean(0)
    centred = flat - mean
    variances, axes = torch.linalg.eigh(centred.T @ centred / len(flat))
    variances, axes = variances[-3:].flip(0), axes[:, -3:].flip(1)
    axes = axes * axes.gather(0, axes.abs().argmax(0, keepdim=True)).sign()  # An eigenvector's sign is arbitrary.
    # The floor keeps rounding noise from being stretched into a picture.
    return mean, axes / (5 * variances.clamp_min(1e-4 * float(variances[0]) + 1e-8).sqrt())
