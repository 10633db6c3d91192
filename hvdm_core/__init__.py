"""HVDM and TransVDM video models, and a video reader and writer that keep alpha."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import InputError

if TYPE_CHECKING:
    from .checkpoints import load, save
    from .media import read_video, write_video

__all__ = ["InputError", "load", "read_video", "save", "write_video"]

_HOMES = {"load": "checkpoints", "save": "checkpoints", "read_video": "media", "write_video": "media"}


def __getattr__(name: str) -> Any:
    # Importing torch takes seconds, and `hvdm --help` must not wait for it.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)
