"""What a run needs to go on exactly where it stopped. Data order and noise follow from the seed and the step."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from ..errors import InputError
from ..files import replacing
from .settings import FREE_TO_CHANGE, Settings

STATE_VERSION = 1
STATE_FILE = "state.pt"


def identity(task: str, settings: Settings, data: str) -> dict[str, Any]:
    """All that must stay the same for a run to resume."""
    fixed = {key: value for key, value in asdict(settings).items() if key not in FREE_TO_CHANGE}
    return {"task": task, "data": data} | fixed


def write_state(out: Path, state: dict[str, Any]) -> None:
    with replacing(out / STATE_FILE) as partial, partial.open("wb") as file:
        torch.save({"format": STATE_VERSION} | state, file)


def read_state(out: Path, wanted: dict[str, Any]) -> dict[str, Any] | None:
    """The state saved in `out`, if any. One made with another `identity` is refused."""
    path = out / STATE_FILE
    if not path.exists():
        if (out / "model.safetensors").exists():
            raise InputError(f"{out} holds a model but no {STATE_FILE}, so it cannot resume. Choose another folder.")
        return None
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
    except Exception:  # torch raises many kinds of error for a broken file.
        raise InputError(f"{path} is damaged. Fine-tune from its model.safetensors with `init`.") from None
    if state["format"] > STATE_VERSION:
        raise InputError(f"{path} has state format {state['format']}. Update ComfyUI-HVDM to resume it.")
    if changes := list(_differences(state["identity"], wanted)):
        raise InputError(f"Cannot resume {out}: {'; '.join(changes)}. Restore that, or choose another folder.")
    return state


def _differences(old: Any, new: Any, name: str = "") -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in [key for key in old if key in new]:
            yield from _differences(old[key], new[key], f"{name}.{key}".lstrip("."))
    elif old != new:
        yield "the data has changed" if name == "data" else f"{name} was {old} and is now {new}"
