"""3x3x3 convolutions at half the arithmetic, for CPUs: Winograd's F(4,3) along time.

Four output frames need twelve frame-sized 2D convolutions directly, and six this way. The transformed weights
take twice the memory of the plain ones, beside them.
"""

from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

_POINTS = np.array([1, 0, -1, 0.5, -2])  # And infinity. These keep bf16's error lowest, and the data's matrices exact.
_LEAST_WIDTH = 128  # Narrower layers spend more on the transforms than they save.
_PLANE = ([1, 1], [1, 1], [1, 1], 1)  # Padding, stride, dilation and groups of each 2D convolution.

_prepared: WeakKeyDictionary[Any, tuple[Any, list[Tensor]]] = WeakKeyDictionary()


def _powers(count: int) -> np.ndarray:
    return np.vstack([np.vander(_POINTS, count, increasing=True), np.eye(count)[-1]])


def _roots() -> list[np.ndarray]:
    return [np.delete(_POINTS, i) for i in range(len(_POINTS))]


@cache
def _frame_matrices(frames: int) -> tuple[Tensor, Tensor]:
    """Frames -> (point, group of four), zero padding included; and back."""
    groups = frames // 4
    rows = np.array([np.append(np.poly(roots)[::-1], 0) for roots in _roots()] + [np.poly(_POINTS)[::-1]])
    forward, back = np.zeros((6, groups, frames + 2)), np.zeros((groups, 4, 6, groups))
    for group in range(groups):
        forward[:, group, 4 * group : 4 * group + 6] = rows
        back[group, :, :, group] = _powers(4).T
    return (
        torch.tensor(forward[..., 1:-1].reshape(-1, frames), dtype=torch.bfloat16),
        torch.tensor(back.reshape(frames, -1), dtype=torch.bfloat16),
    )


def _kernels(layer: Any, weight: Tensor, shape: tuple[int, ...]) -> list[Tensor]:
    """The six 2D kernels in oneDNN's own layout, made again whenever the weight is replaced or changed."""
    # Tensors made in inference mode count no edits, so a few values stand in for the count.
    edits = weight[:, 0, 1, 1, 1].tolist() if weight.is_inference() else weight._version
    stamp = (weight.data_ptr(), edits, shape)
    if layer not in _prepared or _prepared[layer][0] != stamp:
        divisors = [np.prod(point - roots) for point, roots in zip(_POINTS, _roots(), strict=True)] + [1]
        matrix = torch.tensor(_powers(3) / np.array(divisors)[:, None], dtype=torch.float32)
        taps = weight.movedim(1, -1)
        mixed = weight.new_empty(len(weight), 6, *taps.shape[2:])
        for source, target in zip(taps.split(16), mixed.split(16), strict=True):  # A slice stays in the cache.
            target.copy_((matrix @ source.flatten(2).float()).view_as(target))
        planes = (plane.contiguous().movedim(-1, 1) for plane in mixed.unbind(1))
        _prepared[layer] = stamp, [torch.ops.mkldnn._reorder_convolution_weight(p, *_PLANE, shape) for p in planes]
    return _prepared[layer][1]


def _convolve(layer: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    batch, channels, frames, height, width = x.shape
    forward, back = _frame_matrices(frames)
    kernels = _kernels(layer, weight, (frames // 4, channels, height, width))
    out = x.new_empty(batch, frames, height, width, len(weight))
    for clip, result in zip(x.movedim(1, -1), out, strict=True):
        points = (forward @ clip.reshape(frames, -1)).view(6, -1, height, width, channels).movedim(-1, 2)
        # The point 1 reaches every output frame with weight 1, so it carries the bias.
        parts = [
            torch.ops.mkldnn._convolution_pointwise(point, kernel, None if i else bias, *_PLANE, "none", [], "")
            for i, (point, kernel) in enumerate(zip(points, kernels, strict=True))
        ]
        torch.mm(back, torch.cat([part.movedim(1, -1) for part in parts]).flatten(1), out=result.flatten(1))
    return out.movedim(-1, 1)


@cache
def with_winograd(base: Any) -> Any:
    """A subclass of torch's or a host's `Conv3d`, for 3x3x3 kernels with padding 1.

    It acts after the host has cast and patched the weight. A weight that is made anew for each call is not worth
    transforming, and takes the plain path, as do training, other precisions and other devices.
    """

    class Conv3d(base):
        def _conv_forward(self, x: Tensor, weight: Tensor, bias: Tensor | None, *args: Any, **kwargs: Any) -> Tensor:
            if (
                x.device.type == "cpu"
                and x.dtype == weight.dtype == torch.bfloat16
                and not (x.requires_grad or (weight.requires_grad and torch.is_grad_enabled()))
                and weight.data_ptr() == self.weight.data_ptr()
                and min(weight.shape[:2]) >= _LEAST_WIDTH
                and x.shape[2] % 4 == 0
                and torch.backends.mkldnn.is_available()
                and torch.ops.mkldnn._is_mkldnn_bf16_supported()
            ):
                return _convolve(self, x, weight, bias)
            return super()._conv_forward(x, weight, bias, *args, **kwargs)

    return Conv3d
