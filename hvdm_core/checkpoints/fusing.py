"""Foreign checkpoints keep query, key and value apart; our layers project them in one product."""

import re

import torch

from .format import State


def fuse(state: State, prefix: str, parts: str) -> State:
    """Under each match of the pattern `prefix`, join the one-letter layers `parts` into one layer of that name."""
    fused = dict(state)
    for key in state:
        if match := re.fullmatch(rf"(?P<path>{prefix}){parts[0]}\.(?P<name>weight|bias)", key):
            path, name = match["path"], match["name"]
            fused[f"{path}{parts}.{name}"] = torch.cat([fused.pop(f"{path}{part}.{name}") for part in parts])
    return fused
