"""The one training loop."""

import math
import time
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.utils import AutocastKwargs
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from ..checkpoints import save
from ..errors import InputError
from ..layers.model import choose_device, choose_dtype
from ..layers.replay import Replayed
from ..media import write_video
from .data import index_folder
from .optimizers import Average, make_optimizer
from .settings import Settings
from .state import identity, read_state, write_state
from .task import Batch, Draws, Run, Task, batches
from .tasks import task_class

_MIXED = {torch.float32: "no", torch.bfloat16: "bf16", torch.float16: "fp16"}
_LOG_EVERY = 20
_MOST_BAD_STEPS = 50  # In a row. fp16 needs a few while it finds its loss scale.


def train(task: str, data: str | Path, out: str | Path, settings: Settings) -> Path:
    """Train on the folder `data`, or resume the run in `out`. Returns the checkpoint's path."""
    out, cls = Path(out), task_class(task)
    accelerator = Accelerator(
        mixed_precision=_MIXED[choose_dtype(settings.precision, choose_device())],
        kwargs_handlers=[AutocastKwargs(cache_enabled=False)],
    )
    shares = accelerator.num_processes * settings.accumulation
    if settings.batch % shares:
        raise InputError(f"batch is {settings.batch}, but must be a multiple of processes x accumulation, {shares}.")
    with accelerator.main_process_first():  # It fills the caches for the others.
        index = index_folder(
            data,
            min_frames=cls.min_frames(settings),
            needs_alpha=cls.needs_alpha,
            cache=out / "cache" / "index.json",
            exclude=out,
        )
        accelerator.print(index.report())
        fixed = identity(task, settings, index.fingerprint)
        state = read_state(out, fixed)
        torch.manual_seed(settings.seed)
        run = Run(out, accelerator.device, *index.split(settings.validation))
        loop = Loop(cls(settings, run), accelerator, fixed)
    loop.prepare(state)
    loop.finish()
    return out / "model.safetensors"


class Loop:
    def __init__(self, task: Task, accelerator: Accelerator, fixed: dict[str, Any]) -> None:
        self.task, self.accelerator, self.fixed = task.to(accelerator.device), accelerator, fixed
        self.settings: Settings = task.settings
        self.step, self.seconds = 0, 0.0

    def prepare(self, state: dict[str, Any] | None) -> None:
        model, accelerator = self.task.model, self.accelerator
        self.wrapped, self.optimizer = accelerator.prepare(self.task, make_optimizer(model, self.settings))
        self.losses = torch.compile(self.wrapped, dynamic=False) if self.settings.compile else self.wrapped
        self.average = Average(model, self.settings.ema)
        if state:
            self.step, self.seconds = state["step"], state["seconds"]
            model.load_state_dict(state["model"])
            self.optimizer.load_state_dict(state["optimizer"])
            for value, saved in zip(self.average.values, state["average"], strict=True):
                value.copy_(saved)
            if accelerator.scaler:
                accelerator.scaler.load_state_dict(state["scaler"])

    def finish(self) -> None:
        """Take the remaining steps."""
        settings, accelerator = self.settings, self.accelerator
        share = settings.batch // accelerator.num_processes
        self.first_row = accelerator.process_index * share
        numbers = (
            range(step * settings.batch + self.first_row, step * settings.batch + self.first_row + share)
            for step in range(self.step, settings.steps)
        )
        gradients = Replayed(self._gradients) if settings.cuda_graph else self._gradients
        self.board = SummaryWriter(self.task.run.out / "logs", purge_step=self.step + 1) if self._main else None
        bar = tqdm(total=settings.steps, initial=self.step, unit="step", disable=not self._main, mininterval=1)
        bad_steps, clock = 0, None
        for batch in batches(self.task.sampler, settings, numbers, accelerator.device):
            if self._progress() >= 1:
                break
            torch.manual_seed(self._seed())
            batch = self.task.fetch(batch)
            self.names = list(batch)
            scores = gradients(*batch.values())
            bad_steps = 0 if self._update(scores["gradient_norm"]) else bad_steps + 1
            if bad_steps == _MOST_BAD_STEPS:
                raise InputError(f"The loss was not finite for {bad_steps} steps. Lower learning_rate, or avoid fp16.")
            self.step += 1
            self.seconds += time.monotonic() - clock if clock else 0  # The first step may compile.
            bar.update()
            if self.board and self.step % _LOG_EVERY == 1:
                bar.set_postfix(loss=float(scores["loss"]), refresh=False)
                for name, score in scores.items():
                    self.board.add_scalar(f"train/{name}", float(score), self.step)
            if self.step % settings.save_every == 0 and self._progress() < 1:
                self._save()
            clock = time.monotonic()
        bar.close()
        self._save()
        if self.board:
            self.board.close()

    @property
    def _main(self) -> bool:
        return self.accelerator.is_main_process

    def _seed(self) -> int:
        return int(np.random.SeedSequence([self.settings.seed, self.step]).generate_state(1)[0])

    def _progress(self) -> float:
        settings = self.settings
        if settings.minutes is None:
            return self.step / settings.steps
        seconds = self.seconds
        if self.accelerator.num_processes > 1:  # All must stop on the same step.
            seconds = float(self.accelerator.reduce(torch.tensor(seconds, device=self.accelerator.device), "mean"))
        return max(self.step / settings.steps, seconds / 60 / settings.minutes)

    def _gradients(self, *tensors: Tensor) -> Batch:
        settings, accelerator = self.settings, self.accelerator
        self.task.zero_grad()
        size = len(tensors[0]) // settings.accumulation
        totals: Batch = {}
        for start in range(0, len(tensors[0]), size):
            rows = slice(self.first_row + start, self.first_row + start + size)
            draws = Draws(self._seed() if start else None, settings.batch, rows, accelerator.device)
            draws.restart()
            batch = {name: x[start : start + size] for name, x in zip(self.names, tensors, strict=True)}
            with accelerator.no_sync(self.wrapped) if start + size < len(tensors[0]) else nullcontext():
                losses = self.losses(batch, draws)
                accelerator.backward(losses["loss"] / settings.accumulation)
            totals = {name: totals.get(name, 0) + x.detach() / settings.accumulation for name, x in losses.items()}
        return totals | {"gradient_norm": accelerator.clip_grad_norm_(self.task.model.parameters(), settings.clip)}

    def _update(self, gradient_norm: Tensor) -> bool:
        """Step the optimiser and the average, unless the gradient is not finite."""
        settings = self.settings
        if not math.isfinite(gradient_norm):
            if self.accelerator.scaler:
                self.accelerator.scaler.update()
            return False
        rate = settings.learning_rate * min(1, (self.step + 1) / (settings.warmup + 1))
        if settings.cooldown:
            rate *= min(1, (1 - self._progress()) / settings.cooldown)
        for group in self.optimizer.param_groups:
            group["lr"] = rate
        self.optimizer.step()
        self.average.update(self.step)
        return True

    def _save(self) -> None:
        if not self.board:
            return
        model, out, scaler = self.task.model, self.task.run.out, self.accelerator.scaler
        state = {"identity": self.fixed, "step": self.step, "seconds": self.seconds, "model": model.state_dict()}
        state |= {"optimizer": self.optimizer.state_dict(), "average": self.average.values}
        write_state(out, state | {"scaler": scaler and scaler.state_dict()})
        model.about |= {"steps": self.step, "settings": asdict(self.settings)}
        if self.settings.licence:
            model.about["licence"] = self.settings.licence
        with self.average.applied(), torch.no_grad(), self.accelerator.autocast():
            self.task.describe()
            save(model, out / "model.safetensors", self.settings.storage)
            scores, videos = self.task.validate()
        for name, score in scores.items():
            self.board.add_scalar(f"validation/{name}", score, self.step)
            tqdm.write(f"step {self.step}: validation {name} {score:.4g}")
        for name, frames in videos.items():
            write_video(out / "samples" / f"{name}-{self.step:07d}.mp4", frames, 12)
