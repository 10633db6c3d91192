"""Samplers, each a function of `denoise(x, i)`: the clean latent that the model sees in `x` at `sigmas[i]`.

`x` is `clean + sigma * noise`, and `sigmas` fall to a final 0. Start from `noise * sqrt(1 + sigmas[0]^2)`.
"""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from ..errors import InputError

Denoise = Callable[[Tensor, int], Tensor]
OnStep = Callable[[int, Tensor], object]  # Given each step's index and its clean estimate. May raise to cancel.


def require_finite(values: Tensor, stage: str) -> Tensor:
    """`values`, or an error that names the stage where NaN or infinity appeared."""
    if not math.isfinite(values.sum(dtype=torch.float32)):
        raise InputError(
            f"NaN or infinite values in {stage}. Check the inputs and the checkpoint; "
            "if the precision is fp16, try bf16 or fp32."
        )
    return values


def seeded_generator(seed: int) -> torch.Generator:
    """Noise is drawn on the CPU, so that a seed means the same on every device."""
    if not 0 <= seed < 2**64:
        raise InputError(f"The seed must be from 0 to 2^64 - 1, not {seed}.")
    return torch.Generator().manual_seed(seed)


def ddim(
    denoise: Denoise,
    x: Tensor,
    sigmas: Sequence[float],
    *,
    eta: float = 0.0,
    clamp: float | None = None,
    noise: Callable[[Tensor], Tensor] = torch.randn_like,
    on_step: OnStep | None = None,
) -> Tensor:
    """The paper's sampler. `clamp` bounds the clean estimate but, as in the authors' program, not the noise's."""
    for i, (sigma, after) in enumerate(pairwise(sigmas)):
        clean = require_finite(denoise(x, i), f"sampling step {i + 1}")
        direction = (x - clean) / sigma
        if clamp is not None:
            clean = clean.clamp(-clamp, clamp)
        if on_step:
            on_step(i, clean)
        fresh = eta * after * math.sqrt(1 - (after / sigma) ** 2)
        x = clean + math.sqrt(after**2 - fresh**2) * direction
        if fresh:
            x = x + fresh * noise(x)
    return x


def multistep(
    denoise: Denoise, x: Tensor, sigmas: Sequence[float], *, clamp: float | None = None, on_step: OnStep | None = None
) -> Tensor:
    """A deterministic second-order solver at one model call a step.

    It extrapolates the clean estimate along log sigma, as DPM-Solver++ (2M) does, and then corrects each step with
    the estimate that the next one needs anyway, as UniPC does.
    """
    known: list[tuple[float, Tensor]] = []
    start = x
    for i, (sigma, after) in enumerate(pairwise(sigmas)):
        clean = require_finite(denoise(x, i), f"sampling step {i + 1}")
        if clamp is not None:
            clean = clean.clamp(-clamp, clamp)
        if on_step:
            on_step(i, clean)
        if after == 0:
            return clean
        known = [*known[-2:], (sigma, clean)]
        if i:
            start = _integrate(start, sigmas[i - 1], sigma, known)
        x = _integrate(start, sigma, after, known[-2:])
    return x


def _integrate(x: Tensor, sigma: float, after: float, known: list[tuple[float, Tensor]]) -> Tensor:
    """Solve from `sigma` to `after` exactly, for a clean estimate that is the polynomial through `known`."""
    span, ratio = math.log(sigma / after), after / sigma
    moments = [1 - ratio]  # Integrals of u^k e^-u over 0..span, where u = log(noise level / after).
    for k in range(1, len(known)):
        moments.append(k * moments[-1] - span**k * ratio)
    nodes = [math.log(level / after) for level, _ in known]
    x = x * ratio
    for weight, (_, clean) in zip(np.linalg.solve(np.vander(nodes, increasing=True).T, moments), known, strict=True):
        x.add_(clean, alpha=float(weight))
    return x
