"""Between ComfyUI's IMAGE with a MASK of 1 - alpha, and the core's frames with straight alpha."""

import torch
from torch import Tensor
from torch.nn import functional as F

from ..hvdm_core.errors import InputError


def to_rgba(image: Tensor, mask: Tensor | None = None) -> Tensor:
    """IMAGE [T, H, W, 3 or 4] and MASK [T, h, w] -> float32 [T, H, W, 4]. With neither alpha, it is opaque.

    A mask replaces the image's own alpha and is scaled to the image. A single mask or image serves every frame.
    """
    if image.ndim != 4 or image.shape[-1] not in (1, 3, 4):
        raise InputError(f"The image has shape {list(image.shape)}, but must be [frames, height, width, 3 or 4].")
    image = image.float()
    if is_blank(mask):
        if image.shape[-1] == 4:
            return image
        mask = image.new_zeros(1, *image.shape[1:3])
    assert mask is not None
    mask = mask.squeeze(-1) if mask.ndim == 4 else mask
    mask = mask.reshape(-1, *mask.shape[-2:]).to(image)
    if len(mask) != len(image) and 1 not in (len(mask), len(image)):
        raise InputError(f"There are {len(image)} images but {len(mask)} masks. Give one mask, or one for each image.")
    if mask.shape[1:] != image.shape[1:3]:
        mask = F.interpolate(mask[:, None], image.shape[1:3], mode="bilinear", antialias=True)[:, 0]
    frames = image.new_empty(max(len(image), len(mask)), *image.shape[1:3], 4)
    frames[..., :3] = image[..., :3]
    frames[..., 3] = mask
    frames[..., 3].neg_().add_(1).clamp_(0, 1)
    return frames


def from_rgba(frames: Tensor) -> tuple[Tensor, Tensor]:
    """[T, H, W, 3 or 4] -> IMAGE [T, H, W, 3] and MASK [T, H, W], in which 1 is transparent."""
    if frames.shape[-1] == 3:
        return frames, torch.zeros(frames.shape[:3], dtype=frames.dtype, device=frames.device)
    return frames[..., :3].contiguous(), 1 - frames[..., 3]


def is_blank(mask: Tensor | None) -> bool:
    """Whether there is no mask, or only the empty 64x64 one that Load Image gives for a picture without alpha."""
    return mask is None or (mask.shape[-2:] == (64, 64) and not mask.any())
