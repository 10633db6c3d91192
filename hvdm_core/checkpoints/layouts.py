"""The kinds of model, and the readers of foreign layouts. A reader returns None for what is not its own."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..hybrid.autoencoder import HybridAutoencoder
from ..hybrid.config import AutoencoderConfig
from ..hybrid.unet import Denoiser, DenoiserConfig
from . import hvdm_published
from .format import Checkpoint, State

KINDS: dict[str, tuple[Any, Any]] = {  # The model's class, and its config's.
    "autoencoder": (HybridAutoencoder, AutoencoderConfig),
    "denoiser": (Denoiser, DenoiserConfig),
}
FILE_LAYOUTS: list[Callable[[State, Path], Checkpoint | None]] = [hvdm_published.autoencoder, hvdm_published.denoiser]
FOLDER_LAYOUTS: list[Callable[[Path], Checkpoint | None]] = []
