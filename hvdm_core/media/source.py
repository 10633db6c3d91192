"""What the reader needs from each kind of file."""

from collections.abc import Generator
from typing import Protocol

import numpy as np

from .timeline import Timeline

Pictures = Generator[np.ndarray, None, None]


class Unreadable(Exception):
    """Why a file cannot be read, as a clause that follows its name."""


class Source(Protocol):
    width: int  # As displayed: after rotation and pixel aspect.
    height: int
    has_alpha: bool
    timeline: Timeline

    def pictures(self, indices: list[int], size: tuple[int, int], deep: bool) -> Pictures:
        """The stored frames at strictly ascending `indices`, each [H, W, 3 or 4] uint8, or uint16 if `deep` allows.

        `size` is the (width, height) that the reader will scale them to, should a source get there more cheaply.
        """
