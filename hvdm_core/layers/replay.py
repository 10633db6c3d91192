"""CUDA graphs, for work made of so many small kernels that launching them costs more than running them."""

from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import proxy

import torch
from torch import Tensor, nn


class Replayed:
    """`function(*tensors)`, recorded once for each set of shapes. Each call overwrites the last one's result.

    The function must not wait for the GPU, copy from the CPU, or branch on values.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.recordings: dict[tuple[Any, ...], tuple[torch.cuda.CUDAGraph, list[Tensor], Any]] = {}

    def __call__(self, *tensors: Tensor) -> Any:
        if not tensors[0].is_cuda:
            return self.function(*tensors)
        key = tuple((x.shape, x.dtype) for x in tensors)
        if key not in self.recordings:
            self.recordings[key] = self._record([x.clone() for x in tensors])
        graph, inputs, result = self.recordings[key]
        for slot, x in zip(inputs, tensors, strict=True):
            slot.copy_(x)
        graph.replay()
        return result

    def _record(self, inputs: list[Tensor]) -> tuple[torch.cuda.CUDAGraph, list[Tensor], Any]:
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(2):  # Libraries choose kernels and make workspaces on first use.
                self.function(*inputs)
        torch.cuda.current_stream().wait_stream(stream)
        # "thread_local", because a data loader's thread pins memory meanwhile.
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            result = self.function(*inputs)
        return graph, inputs, result


class Recorded:
    """A frozen model's method on a GPU, replayed for as long as the same weights meet the same shapes."""

    def __init__(self) -> None:
        self.slots: list[dict[str, Any]] = []
        self.stamp: Any = None
        self.replayed: Replayed | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Recorded, ()  # A copy of the model records for itself.

    def __call__(self, model: nn.Module, method: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
        self.slots = self.slots or [module._parameters for module in model.modules() if module._parameters]
        weights = [weight for slot in self.slots for weight in slot.values() if weight is not None]
        if not all(x.is_cuda and not x.requires_grad for x in (*tensors, *weights)):
            self.replayed = None
            return method(model, *tensors)
        stamp = (tensors[0].shape, torch.is_inference_mode_enabled(), [weight.data_ptr() for weight in weights])
        if self.replayed is None or stamp != self.stamp:
            self.stamp, self.replayed = stamp, Replayed(partial(method, proxy(model)))
        with torch.cuda.device(tensors[0].device):
            return self.replayed(*tensors).clone()
