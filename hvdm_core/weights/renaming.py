"""Foreign key names become ours through a table of patterns."""

import re
from collections.abc import Sequence

import torch

from .reading import State


def rename(state: State, table: Sequence[tuple[str, str]]) -> State:
    """Apply each (regular expression, replacement) in turn to every key."""
    patterns = [(re.compile(pattern), replacement) for pattern, replacement in table]
    renamed = {}
    for key, value in state.items():
        for pattern, replacement in patterns:
            key = pattern.sub(replacement, key)
        renamed[key] = value
    return renamed


def count(state: State, prefix: str) -> int:
    """How many numbered modules stand under `prefix`."""
    return len({key.removeprefix(prefix).split(".")[0] for key in state if key.startswith(prefix)})


def fuse(state: State, prefix: str, parts: str) -> State:
    """Under each match of the pattern `prefix`, join the one-letter layers `parts` into one layer of that name."""
    fused = dict(state)
    for key in state:
        if match := re.fullmatch(rf"(?P<path>{prefix}){parts[0]}\.(?P<name>weight|bias)", key):
            path, name = match["path"], match["name"]
            fused[f"{path}{parts}.{name}"] = torch.cat([fused.pop(f"{path}{part}.{name}") for part in parts])
    return fused
