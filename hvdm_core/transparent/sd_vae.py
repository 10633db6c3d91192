"""The frozen Stable Diffusion 1.x VAE, on whose latents TransVDM works."""

import warnings
from pathlib import Path
from typing import Any, Protocol

import torch
from torch import Tensor

from ..errors import InputError
from ..layers.model import choose_device, choose_dtype

LATENT_SCALE = 0.18215  # The backbone sees the VAE's latents times this.
CELL = 8  # Pixels to a side of one latent value.
DEFAULT_VAE = "stabilityai/sd-vae-ft-mse"


class SDVAE(Protocol):
    """Pictures are [N, 3, H, W] in -1..1, and latents [N, 4, H / 8, W / 8], unscaled."""

    def encode(self, rgb: Tensor) -> tuple[Tensor, Tensor | None]:
        """The posterior's mean and standard deviation. Only a LayerDiffuse TVAE needs the second."""

    def decode(self, latent: Tensor) -> Tensor: ...


class DiffusersVAE:
    """An `SDVAE` outside ComfyUI. It takes and returns float32, and gradients pass through it."""

    def __init__(self, model: Any, device: torch.device, dtype: torch.dtype) -> None:
        self.model = model.to(device, dtype, memory_format=torch.channels_last)
        self.model.eval().requires_grad_(False)
        for layer in self.model.modules():
            if isinstance(layer, torch.nn.SiLU):  # Each follows a norm, whose output nothing else reads.
                layer.inplace = True
        self.device, self.dtype = device, dtype

    def encode(self, rgb: Tensor) -> tuple[Tensor, Tensor]:
        mean, log_variance = self.model.quant_conv(self.model.encoder(self._cast(rgb))).float().chunk(2, 1)
        return mean, (log_variance.clamp(-30, 20) / 2).exp()

    def decode(self, latent: Tensor) -> Tensor:
        return self.model.decoder(self.model.post_quant_conv(self._cast(latent))).float()

    def _cast(self, x: Tensor) -> Tensor:
        return x.to(self.device, self.dtype, memory_format=torch.channels_last)


def load_sd_vae(
    source: str | Path | None = None, device: str | torch.device | None = None, precision: str = "auto"
) -> DiffusersVAE:
    """Open a diffusers folder, a single file as ComfyUI keeps it, or a Hugging Face name (by default, ft-mse)."""
    from diffusers import AutoencoderKL
    from diffusers.utils import logging

    logging.set_verbosity_error()
    warnings.filterwarnings("ignore", "The `local_dir_use_symlinks` argument")  # diffusers passes it; users cannot act.
    device = choose_device(device)
    name = str(source or DEFAULT_VAE)
    path = Path(name).expanduser()
    try:
        if path.is_file():
            model = _from_file(path)
        elif path.is_dir():
            model = AutoencoderKL.from_pretrained(path / "vae" if (path / "vae").is_dir() else path)
        elif path.suffix in (".safetensors", ".ckpt", ".pt", ".bin"):
            raise FileNotFoundError("there is no such file")
        else:
            try:
                model = AutoencoderKL.from_pretrained(name, local_files_only=True)
            except OSError:
                model = AutoencoderKL.from_pretrained(name)
    except Exception as error:  # diffusers, the hub and the file readers each raise kinds of their own.
        raise InputError(
            f"Cannot load the SD VAE '{name}': {(str(error).splitlines() or ['unknown cause'])[0]} "
            "Give the path of vae-ft-mse-840000-ema-pruned.safetensors, or of a diffusers VAE folder."
        ) from None
    if model.config.latent_channels != 4 or model.config.scaling_factor != LATENT_SCALE:
        raise InputError(f"'{name}' is not a Stable Diffusion 1.x VAE. Use {DEFAULT_VAE}.")
    return DiffusersVAE(model, device, choose_dtype(precision, device))


def _from_file(path: Path) -> Any:
    """A single file has no config, and diffusers would ask the network for one."""
    from diffusers import AutoencoderKL
    from diffusers.loaders.single_file_utils import convert_ldm_vae_checkpoint
    from diffusers.models.model_loading_utils import load_state_dict

    with torch.device("meta"):
        model: Any = AutoencoderKL(
            down_block_types=("DownEncoderBlock2D",) * 4,
            up_block_types=("UpDecoderBlock2D",) * 4,
            block_out_channels=(128, 256, 512, 512),
            layers_per_block=2,
        )
    state = load_state_dict(str(path))
    state = state.get("state_dict", state)
    if any("encoder.down.0" in key for key in state):
        state = convert_ldm_vae_checkpoint(state, model.config)
    model._fix_state_dict_keys_on_load(state)
    model.load_state_dict(state, assign=True)
    return model
