"""What the commands that make a video share."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import tyro

if TYPE_CHECKING:
    from torch import Tensor

Output = Annotated[Path, tyro.conf.arg(aliases=("-o",))]
Precision = Literal["auto", "fp32", "bf16", "fp16"]


def note(text: str) -> None:
    print(f"Note: {text}", file=sys.stderr)


def deliver(path: Path, frames: "Tensor | Iterable[Tensor]", fps: float) -> None:
    from ..media import write_video

    written = write_video(path, frames, fps)
    for text in written.notes:
        note(text)
    print(f"Wrote {written.frames} frame{'s' * (written.frames != 1)} to {path}")
