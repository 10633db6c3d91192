"""Foreign key names become ours through a table of patterns."""

import re
from collections.abc import Sequence

from .format import State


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
