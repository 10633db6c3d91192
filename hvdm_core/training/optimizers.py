"""AdamW, Muon, and the running average of the weights."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from ..layers.replay import Replayed
from .settings import Settings


def _orthogonalise(matrices: Tensor) -> Tensor:
    """[N, rows, columns], rows <= columns -> the same with singular values near 1, by Newton-Schulz steps."""
    x = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp_min(1e-12)
    x = x.bfloat16() if x.is_cuda else x
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.to(matrices.dtype)


class Muon(torch.optim.AdamW):
    """Muon on the groups marked `muon`, scaled to share AdamW's rate, and AdamW on the rest.

    torch's own takes no convolution kernels, and works on one matrix at a time.
    """

    orthogonalise: Any = staticmethod(_orthogonalise)

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        groups = self.param_groups
        self.param_groups = [group for group in groups if not group["muon"]]
        try:
            super().step()
        finally:
            self.param_groups = groups
        for group in groups:
            if group["muon"] and (weights := [weight for weight in group["params"] if weight.grad is not None]):
                self._step_alike(weights, group["lr"], group["weight_decay"])

    def _step_alike(self, weights: list[Tensor], rate: float, decay: float) -> None:
        gradients: Any = [weight.grad for weight in weights]
        for weight in weights:
            if not self.state[weight]:
                self.state[weight].update(step=torch.zeros(()), momentum=torch.zeros_like(weight))
        momenta = [self.state[weight]["momentum"] for weight in weights]
        torch._foreach_lerp_(momenta, gradients, 0.05)
        ahead = torch.stack(torch._foreach_lerp(gradients, momenta, 0.95))
        flat = ahead.flatten(2)
        update = self.orthogonalise(flat.mT).mT if flat.shape[1] > flat.shape[2] else self.orthogonalise(flat)
        torch._foreach_mul_(weights, 1 - rate * decay)
        torch._foreach_add_(
            weights, update.reshape(ahead.shape).unbind(), alpha=-0.2 * rate * max(flat.shape[1:]) ** 0.5
        )


def make_optimizer(model: nn.Module, settings: Settings) -> torch.optim.Optimizer:
    """Only matrices and kernels decay."""
    tables = {module.weight for module in model.modules() if isinstance(module, nn.Embedding)}
    kinds = defaultdict(list)
    for weight in model.parameters():
        if weight.requires_grad:
            wide = weight.ndim > 1 and min(len(weight), weight[0].numel()) >= 32 and weight not in tables
            kinds[weight.ndim > 1, weight.shape if wide and settings.optimizer == "muon" else None].append(weight)
    groups = [
        {"params": weights, "weight_decay": settings.weight_decay * decays, "muon": shape is not None}
        for (decays, shape), weights in kinds.items()
    ]
    if settings.optimizer == "adamw":
        return torch.optim.AdamW(groups, settings.learning_rate, fused=True)
    optimizer = Muon(groups, settings.learning_rate, (0.9, 0.99), fused=True)
    if settings.cuda_graph:
        optimizer.orthogonalise = Replayed(_orthogonalise)
    return optimizer


class Average:
    """An exponential moving average of the trained weights. With decay 0 it is the weights themselves."""

    def __init__(self, model: nn.Module, decay: float) -> None:
        self.decay = decay
        self.weights = [weight.detach() for weight in model.parameters() if weight.requires_grad and decay]
        self.values = [weight.clone() for weight in self.weights]

    def update(self, step: int) -> None:
        if self.decay:  # It forgets faster at first, or the random start would linger.
            torch._foreach_lerp_(self.values, self.weights, 1 - min(self.decay, step / (step + 9)))

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Put the average into the model for the length of the block."""
        self._swap()
        try:
            yield
        finally:
            self._swap()

    def _swap(self) -> None:
        for weight, value in zip(self.weights, self.values, strict=True):
            held = weight.clone()
            weight.copy_(value)
            value.copy_(held)
