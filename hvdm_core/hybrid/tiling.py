"""Any size from a network of one size: padding, cells, blended tiles, and smooth joins between windows."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import product

import torch
from einops import rearrange
from torch import Tensor
from torch.nn import functional as F

_JOIN_FRAMES = 4  # A step between windows is spread over this many frames on each side.
_JOIN_LIMIT = 0.12  # Of the range -1..1. A much larger step is motion or a cut, and is left alone.


def pad_to(video: Tensor, frames: int, side: int) -> Tensor:
    """Repeat the edges of [B, C, T, H, W] up to multiples of `frames` and `side`."""
    _, _, length, height, width = video.shape
    padding = (0, -width % side, 0, -height % side, 0, -length % frames)
    return F.pad(video, padding, mode="replicate") if any(padding) else video


def in_cells(network: Callable[[Tensor], Tensor], video: Tensor, side: int, shrink: int = 1) -> Tensor:
    """Run `network` on each square of [B, C, T, H, W]. It returns tokens [B, T, side/shrink, side/shrink, D]."""
    padded = pad_to(video, 1, side)
    cells = rearrange(padded, "b c t (i h) (j w) -> (b i j) c t h w", h=side, w=side)
    tokens = rearrange(network(cells), "(b i j) t h w d -> b t (i h) (j w) d", b=len(video), j=padded.shape[-1] // side)
    return tokens[:, :, : video.shape[-2] // shrink, : video.shape[-1] // shrink]


def tile_starts(length: int, tile: int) -> list[int]:
    """The fewest evenly spaced tiles that cover `length` and overlap by an eighth of a tile or more."""
    if length <= tile:
        return [0]
    gaps = -((tile - length) // (tile - tile // 8))
    return [i * (length - tile) // gaps for i in range(gaps + 1)]


def in_tiles(network: Callable[[Tensor], Tensor], x: Tensor, tile: int, unit_in: int, unit_out: int) -> Tensor:
    """Run `network` on overlapping tiles of [B, C, T, H, W] and cross-fade them. The result lies on `x`'s device.

    `tile` counts latent cells, each `unit_in` wide in `x` and `unit_out` wide in the result.
    """
    height, width = x.shape[-2] // unit_in, x.shape[-1] // unit_in
    if max(height, width) <= tile:
        return network(x).to(x.device)
    out = None
    for (top, down), (left, across) in product(_fades(height, tile, unit_out), _fades(width, tile, unit_out)):
        part = network(x[..., top * unit_in : (top + tile) * unit_in, left * unit_in : (left + tile) * unit_in])
        if out is None:
            out = x.new_zeros(*part.shape[:3], height * unit_out, width * unit_out)
        place = out.narrow(-2, top * unit_out, len(down)).narrow(-1, left * unit_out, len(across))
        place.addcmul_(part.to(x.device), (down[:, None] * across).to(x.device))
    assert out is not None
    return out


def _fades(length: int, tile: int, unit: int) -> list[tuple[int, Tensor]]:
    """Each tile's start and weights. They sum to 1 everywhere, and all but ignore a tile's own rim."""
    starts, size = tile_starts(length, tile), min(tile, length) * unit
    rising = torch.arange(size) + 0.5
    bump = torch.minimum(rising, rising.flip(0)) ** 3
    total = torch.zeros(length * unit)
    for start in starts:
        total[start * unit : start * unit + size] += bump
    return [(start, bump / total[start * unit : start * unit + size]) for start in starts]


@dataclass(frozen=True)
class Joins:
    """What is known of a clip beyond its latent."""

    one_shot: bool = False  # It holds no cut, so steps of any size are spread.
    follows: Tensor | None = None  # The frame [B, C, H, W] before its first, which must not change.


FOOTAGE = Joins()  # Nothing is known.


def smooth_joins(windows: Iterable[Tensor], joins: Joins = FOOTAGE) -> Iterator[Tensor]:
    """Yield decoded windows [B, C, T, H, W], changed in place so that quiet areas do not jump between them.

    Windows are coded apart, so their errors change all at once at a join, which shows where nothing moves.
    """
    before = None
    for after in windows:
        reach = min(_JOIN_FRAMES, after.shape[2] // 2)
        if before is not None:
            motion = (before[:, :, -1] - before[:, :, -2] + after[:, :, 1] - after[:, :, 0]) / 2
            jump = after[:, :, 0] - before[:, :, -1] - motion
            if not joins.one_shot:
                size = F.avg_pool2d(jump.abs().mean(1, keepdim=True), 9, 1, 4, count_include_pad=False)
                jump *= (2 - size / (_JOIN_LIMIT / 2)).clamp(0, 1)
            for i in range(reach):
                share = (reach - i) / (2 * reach + 1)
                before[:, :, -1 - i].add_(jump, alpha=share).clamp_(-1, 1)
                after[:, :, i].sub_(jump, alpha=share).clamp_(-1, 1)
            yield before
        elif joins.follows is not None:
            last = joins.follows.to(after)
            last = F.pad(last, (0, after.shape[-1] - last.shape[-1], 0, after.shape[-2] - last.shape[-2]), "replicate")
            jump = 2 * after[:, :, 0] - after[:, :, 1] - last
            for i in range(2 * reach):
                after[:, :, i].sub_(jump, alpha=(2 * reach - i) / (2 * reach + 1)).clamp_(-1, 1)
        before = after
    if before is not None:
        yield before
