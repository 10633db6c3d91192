"""What makes a core network a native MODEL, for either family."""

from collections.abc import Callable
from typing import Any, TypeVar

import comfy.latent_formats
import comfy.model_base
import comfy.supported_models_base
import torch
from torch import Tensor, nn

from ...hvdm_core.diffusion.solvers import require_finite
from ...hvdm_core.errors import InputError

Conditioning = list[list[Any]]
Latent = dict[str, Any]
SIZE = "hvdm_size"  # In a LATENT: the true frames, height and width of its padded samples.


def noted_size(latent: Latent, padded: tuple[int, ...], units: tuple[int, ...]) -> tuple[int, ...]:
    """The latent's `SIZE` wherever it rounds up to `padded`. Stock nodes that resize a latent leave it stale."""
    sides = zip(latent.get(SIZE, padded), padded, units, strict=True)
    return tuple(noted if 0 <= whole - noted < unit else whole for noted, whole, unit in sides)


class Adapter(nn.Module):
    """Stands where ComfyUI expects its U-Net."""

    dtype = torch.float32  # What the host casts inputs to. The network lowers the precision itself.

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: Tensor, timestep: Tensor, control: Any = None, **conditions: Any) -> Tensor:
        if control is not None:
            raise InputError("ControlNets do not fit this model. Remove Apply ControlNet from its conditioning.")
        return require_finite(self.predict(x, timestep, **conditions), f"sampling, at timestep {int(timestep[0])}")

    predict: Callable[..., Tensor]


class VideoModel(comfy.model_base.BaseModel):
    """`preview` holds the `factors` and `bias` that map a scaled latent to RGB in -1..1."""

    loader: str  # The node that makes one.

    def __init__(self, adapter: Adapter, scale: float, preview: dict[str, Any], prediction: str = "epsilon") -> None:
        schedule = adapter.network.config.schedule
        config = comfy.supported_models_base.BASE({"disable_unet_model_creation": True})
        config.sampling_settings = {
            "linear_start": schedule.beta_start,
            "linear_end": schedule.beta_end,
            "timesteps": schedule.timesteps,
        }
        config.latent_format = latents = comfy.latent_formats.LatentFormat()
        latents.latent_dimensions, latents.scale_factor = 3, scale
        latents.latent_rgb_factors, latents.latent_rgb_factors_bias = preview.get("factors"), preview.get("bias")
        kinds = {"epsilon": comfy.model_base.ModelType.EPS, "v": comfy.model_base.ModelType.V_PREDICTION}
        super().__init__(config, kinds[prediction], device=adapter.network.device)
        self.diffusion_model = adapter

    @property
    def network(self) -> Any:
        return self.diffusion_model.network


M = TypeVar("M", bound=VideoModel)


def unwrap(model: Any, family: type[M]) -> M:
    """The model inside a MODEL, which must be of this family."""
    if not isinstance(model.model, family):
        raise InputError(f"The model is a {type(model.model).__name__}. Connect the one from {family.loader}.")
    return model.model
