"""CUDA graphs, for work made of so many small kernels that launching them costs more than running them."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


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
