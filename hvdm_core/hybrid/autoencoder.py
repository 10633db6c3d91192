"""HVDM's hybrid autoencoder: a triplane and a wavelet volume, fused into one latent (section 4.1)."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

import torch
from einops import rearrange
from torch import Tensor, nn

from ..diffusion.solvers import require_finite
from ..errors import InputError
from ..layers.model import Model, Operations
from .coder import WindowCoder
from .config import LATENT_CHANNELS, PATCH, AutoencoderConfig
from .tiling import FOOTAGE, Joins, in_cells, in_tiles, pad_to, smooth_joins, tile_starts
from .transformer import AttentionFusion, ConcatFusion, SpaceTimeBlock, rotary
from .triplane import Triplane
from .wavelet import VolumeEncoder

OnTile = Callable[[], object] | None  # Called after each tile of each window of each clip. May raise to cancel.


def to_patches(video: Tensor) -> Tensor:
    """[B, 3, T, H, W] -> [B, T, H/8, W/8, 192]."""
    return rearrange(video, "b c t (h y) (w x) -> b t h w (y x c)", y=PATCH, x=PATCH)


def require_latent(latent: Tensor, window: int) -> None:
    if latent.ndim != 5 or latent.shape[1] != LATENT_CHANNELS or latent.shape[2] % window or not latent.numel():
        raise InputError(
            f"The latent has the shape {list(latent.shape)}, but HVDM needs [batch, {LATENT_CHANNELS}, frames, "
            f"height, width] with frames a multiple of {window}. Use one from HVDM's encoder or empty latent."
        )


class HybridAutoencoder(Model):
    kind = "autoencoder"
    config: AutoencoderConfig

    def __init__(self, config: AutoencoderConfig, ops: Operations = nn) -> None:
        super().__init__(config)
        if config.triplane:
            self.from_pixels = ops.Linear(3 * PATCH**2, config.width)
            self.encoder = nn.ModuleList(SpaceTimeBlock(config, ops) for _ in range(config.encoder_depth))
            self.triplane = Triplane(config, ops)
        if config.volume != "none":
            self.volume = VolumeEncoder(config, ops)
            fusion = AttentionFusion if config.triplane and config.fusion != "concat" else ConcatFusion
            self.fusion = fusion(config, len(self.volume), ops)
        self.coder = WindowCoder(config, config.coder, ops) if config.coder else None
        if not self.coder:
            self.to_latent = ops.Linear(config.width, LATENT_CHANNELS)
            self.from_latent = ops.Linear(LATENT_CHANNELS, config.width)
        self.decoder = nn.ModuleList(SpaceTimeBlock(config, ops) for _ in range(config.decoder_depth))
        self.to_pixels = ops.Linear(config.width, 3 * PATCH**2)

    def encode(self, video: Tensor, on_tile: OnTile = None) -> Tensor:
        """[B, 3, T, H, W] in -1..1 -> [B, 4, T, H/8, W/8] in -1..1, rounded up to whole windows and cells.

        One tile at a time is on the model's device; the result is float32, on the input's.
        """
        if video.ndim != 5 or video.shape[1] != 3 or not video.numel() or not video.is_floating_point():
            raise InputError(f"Need float video [batch, 3, frames, height, width], not {list(video.shape)}.")
        window = self.config.window
        parts = (pad_to(part.float(), window, PATCH) for part in video.split(window, 2))
        latent = torch.cat([self._tiled(self.encode_tile, part, PATCH, 1, on_tile) for part in parts], 2)
        return require_finite(latent, "the autoencoder's latent")

    def decode(self, latent: Tensor, on_tile: OnTile = None) -> Tensor:
        """[B, 4, T, h, w] -> float32 [B, 3, T, 8h, 8w] in -1..1, on the latent's device."""
        window = self.config.window
        require_latent(latent, window)
        batch, _, frames, height, width = latent.shape
        video = latent.new_empty(batch, 3, frames, height * PATCH, width * PATCH, dtype=torch.float32)
        for i, part in enumerate(self.decode_windows(latent.split(window, 2), on_tile)):
            video[:, :, i * window : (i + 1) * window] = part
        return video

    def decode_windows(
        self, latents: Iterable[Tensor], on_tile: OnTile = None, joins: Joins = FOOTAGE
    ) -> Iterator[Tensor]:
        """`decode`, a window at a time, in memory that does not grow with the length."""
        windows = (self._tiled(self.decode_tile, latent.float(), 1, PATCH, on_tile) for latent in latents)
        return smooth_joins((require_finite(part, "the decoded video").clamp(-1, 1) for part in windows), joins)

    def tile_count(self, frames: int, height: int, width: int) -> int:
        """How often `encode` or `decode` calls `on_tile` for one clip of this size in pixels."""
        down, across = (len(tile_starts(-(-side // PATCH), self.config.tile // PATCH)) for side in (height, width))
        return -(-frames // self.config.window) * down * across

    def _tiled(self, code: Callable[[Tensor], Tensor], x: Tensor, before: int, after: int, on_tile: OnTile) -> Tensor:
        def one(tile: Tensor) -> Tensor:
            out = code(tile.to(self.device))
            if on_tile:
                on_tile()
            return out

        return torch.cat([in_tiles(one, clip, self.config.tile // PATCH, before, after) for clip in x.split(1)])

    def branches(self, cell: Tensor) -> dict[str, Tensor]:
        """One cell [B, 3, window, cell, cell] -> every stage's tokens [B, T or T/2, h, w, D], by name.

        The names are encoder, triplane, low, high (or rgb) and fused, as far as the config has them.
        """
        stages, fused = {}, None
        if self.config.triplane:
            stages["encoder"] = self._transform(self.encoder, self.from_pixels(to_patches(cell).to(self.dtype)))
            stages["triplane"] = fused = self.triplane(stages["encoder"])
        if self.config.volume != "none":
            volumes = self.volume(cell, self.dtype)
            stages |= volumes
            fused = self.fusion(fused, volumes)
        assert fused is not None
        return stages | {"fused": fused}

    def encode_tile(self, video: Tensor) -> Tensor:
        """One window on the model's device, with sides that are multiples of 8. Differentiable."""
        tokens = in_cells(self._features, video, self.config.cell, PATCH)
        if self.coder:
            return self.coder.encode(to_patches(video), tokens).movedim(-1, 1)
        return self.to_latent(tokens.tanh()).float().tanh().movedim(-1, 1)

    def decode_tile(self, latent: Tensor) -> Tensor:
        """The inverse of `encode_tile`. Its pixels are not clamped."""
        latent = latent.movedim(1, -1)
        if self.coder:
            patches, tokens = self.coder.decode(latent, self.dtype)
        else:
            tokens = self.from_latent(latent.to(self.dtype))
        transform = partial(self._transform, self.decoder)
        tokens = in_cells(lambda cell: transform(cell.movedim(1, -1)), tokens.movedim(-1, 1), self.config.cell // PATCH)
        if self.coder:
            patches = torch.add(patches, self.to_pixels(self.coder.scatter(tokens)), alpha=1 / 16)
        else:
            patches = (self.to_pixels(tokens).float() / 2).tanh()  # 2 sigmoid(x) - 1
        return rearrange(patches, "b t h w (y x c) -> b c t (h y) (w x)", y=PATCH, x=PATCH)

    def _features(self, cell: Tensor) -> Tensor:
        stages = self.branches(cell)
        # Planes blur whatever moves, so the coder also gets the tokens from before them.
        return stages["fused"] + stages["encoder"] if self.coder and self.config.triplane else stages["fused"]

    def _transform(self, blocks: nn.ModuleList, tokens: Tensor) -> Tensor:
        tables = rotary(self.config, tokens)
        for block in blocks:
            tokens = block(tokens, tables)
        return tokens
