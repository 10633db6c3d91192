"""What a run shows while it goes: the progress bar, TensorBoard's curves, and sample videos."""

import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import fmean
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter
from torch import Tensor
from tqdm import tqdm

from ..errors import InputError
from ..media import composite, write_video

_POINT_EVERY = 20  # Steps, whose mean makes one point of a curve.
_SAMPLE_FPS = 12


def say(text: str) -> None:
    tqdm.write(text.encode(sys.stdout.encoding or "utf-8", "backslashreplace").decode(sys.stdout.encoding or "utf-8"))
    sys.stdout.flush()


class Journal:
    """Events are written at once, not by SummaryWriter's thread, which loses them to a kill and dies of a full disk."""

    def __init__(self, out: Path, step: int, steps: int) -> None:
        self.out = out
        self.pending: defaultdict[str, list[float]] = defaultdict(list)
        (out / "logs").mkdir(exist_ok=True)
        self.events = out / "logs" / f"events.out.tfevents.{time.time():.6f}"
        self._write(step, file_version="brain.Event:2")
        # Tells TensorBoard to forget what an interrupted run logged after its last save.
        self._write(step + 1, session_log=SessionLog(status=SessionLog.START))
        interval = 1 if sys.stderr.isatty() else 30
        self.bar = tqdm(total=steps, initial=step, unit="step", mininterval=interval, maxinterval=interval, miniters=1)

    def record_step(self, step: int, scores: dict[str, float], taken: bool) -> None:
        for name, value in ((scores if taken else {}) | {"skipped": not taken}).items():
            self.pending[name].append(value)
        self.bar.set_postfix(loss=scores["loss"], refresh=False)
        self.bar.update()
        if step == 1 or step % _POINT_EVERY == 0:
            self._draw_point(step)

    def record_validation(self, step: int, scores: dict[str, float], videos: dict[str, Tensor]) -> None:
        self._draw_point(step)
        self._scalars(step, "validation", scores)
        if scores:
            say(f"Step {step}, validation: {', '.join(f'{name} {score:.4g}' for name, score in scores.items())}")
        for name, frames in videos.items():
            suffix = ".webm" if frames.shape[-1] == 4 else ".mp4"
            with self._dispensable(), tempfile.TemporaryDirectory() as folder:
                write_video(self.out / "samples" / f"{name}-{step:07d}{suffix}", frames, _SAMPLE_FPS)
                gif = write_video(Path(folder, "sample.gif"), composite(frames, "checkerboard"), _SAMPLE_FPS).path
                image = Summary.Image(
                    height=frames.shape[1], width=frames.shape[2], encoded_image_string=gif.read_bytes()
                )
                self._write(step, summary=Summary(value=[Summary.Value(tag=f"samples/{name}", image=image)]))

    def close(self) -> None:
        self.bar.close()

    def _draw_point(self, step: int) -> None:
        self._scalars(step, "train", {name: fmean(values) for name, values in self.pending.items()})
        self.pending.clear()

    def _scalars(self, step: int, group: str, scores: dict[str, float]) -> None:
        if values := [Summary.Value(tag=f"{group}/{name}", simple_value=score) for name, score in scores.items()]:
            self._write(step, summary=Summary(value=values))

    def _write(self, step: int, **content: Any) -> None:
        with self._dispensable(), self.events.open("ab") as file:
            RecordWriter(file).write(Event(wall_time=time.time(), step=step, **content).SerializeToString())

    @staticmethod
    @contextmanager
    def _dispensable() -> Iterator[None]:
        """A log or a sample that cannot be written is no reason to stop training."""
        try:
            yield
        except (OSError, InputError) as error:
            with suppress(OSError):
                say(f"Warning: a log or sample was not written. {error}")
