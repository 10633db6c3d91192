"""The choices that a score depends on. Light to import, for the command line's help."""

from dataclasses import dataclass
from typing import Literal

from ..configs import Config


@dataclass(frozen=True, kw_only=True)
class Protocol(Config):
    frames: int = 16
    """Consecutive frames in a clip. The papers use 16 and 128; 1 scores stills."""
    size: int = 256
    """Real clips are scaled to this short side and cropped to the centre square."""
    clips: int | None = None
    """How many to score. By default 2048 for generation, and otherwise one from each video, up to 2048."""
    first_frames: bool = False
    """Take each video's first frames, not a random stretch."""
    split: Literal["all", "train", "validation"] = "all"
    """One side of the data set's own split, such as UCF-101's test list."""
    seed: int = 0
    """Chooses the real clips. Generated clip i has this seed plus i."""
    shown: int = 8
    """Clips on the page."""

    def __post_init__(self) -> None:
        self.require_at_least(1, "frames", *(["clips"] if self.clips is not None else []))
        self.require_at_least(16, "size")  # VGG16 halves a picture four times.
        self.require_at_least(0, "seed", "shown")
