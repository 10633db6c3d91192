"""Our checkpoint: one safetensors file whose metadata says what it is. Also the safe reading of foreign files."""

import json
import pickle
import zipfile
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from ..errors import InputError
from ..files import replacing
from ..layers.model import Model

FORMAT_VERSION = 1
_HEADER = "hvdm"  # The metadata key. Its value is JSON: format, kind, config, about.
_STEP = ":step"  # An int8 weight `key` is multiplied by the tensor `key:step`, one value for each output channel.

State = dict[str, Tensor]
Storage = Literal["fp32", "fp16", "int8"]


@dataclass(frozen=True)
class Checkpoint:
    """A model before it is built. `config` is the kind's config, or its JSON values."""

    kind: str
    config: Any
    state: State
    about: dict[str, Any] = field(default_factory=dict)


def save(model: Model, path: str | Path, storage: Storage = "fp32", state: State | None = None) -> None:
    """Write `model`, or `state` in place of its weights. `int8` keeps small, delicate and fixed ones in fp16."""
    coarse = {key for key, _ in model.named_parameters() if not key.startswith(model.delicate)}
    tensors: State = {}
    for key, value in (model.state_dict() if state is None else state).items():
        value = value.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        if not value.is_floating_point():
            tensors[key] = value
        elif storage == "int8" and key in coarse and value.ndim > 1 and value.numel() > 4096:
            step = value.float().abs().amax(tuple(range(1, value.ndim)), keepdim=True).clamp_min(1e-12) / 127
            tensors[key], tensors[key + _STEP] = (value / step).round().to(torch.int8), step
        else:
            tensors[key] = value.float() if storage == "fp32" else value.half()
    header = {"format": FORMAT_VERSION, "kind": model.kind, "config": asdict(model.config), "about": model.about}
    with replacing(Path(path)) as partial:
        partial.touch()
        mode = partial.stat().st_mode  # safetensors would leave it readable by its owner alone.
        save_file(tensors, partial, {_HEADER: json.dumps(header)})
        partial.chmod(mode)


def read_file(path: Path) -> Checkpoint | State:
    """Our checkpoint, or the bare tensors of a foreign safetensors file or pickle. No pickled code is ever run."""
    with path.open("rb") as file:
        head = file.read(64)
    if head.startswith(b"version https://git-lfs"):
        raise InputError(f"{path.name} is a Git LFS pointer, not the weights. Download the file itself.")
    if head[8:9] != b"{":  # safetensors: eight bytes of length, then JSON.
        return _read_pickle(path, head)
    try:
        with safe_open(path, "pt") as file:
            metadata, state = file.metadata() or {}, {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise InputError(f"{path.name} is cut short or damaged ({error}). Download or copy it again.") from None
    if _HEADER not in metadata:
        return state
    try:
        header = json.loads(metadata[_HEADER])
        if header["format"] > FORMAT_VERSION:
            raise InputError(f"{path.name} has checkpoint format {header['format']}. Update ComfyUI-HVDM to read it.")
        for key in [key for key in state if key.endswith(_STEP)]:
            state[key.removesuffix(_STEP)] = state[key.removesuffix(_STEP)] * state.pop(key)
        return Checkpoint(header["kind"], header["config"], state, header["about"])
    except (json.JSONDecodeError, KeyError, TypeError) as error:
        raise InputError(f"{path.name} has damaged metadata ({error}). Download or copy it again.") from None


def _read_pickle(path: Path, head: bytes) -> State:
    if not head.startswith((b"PK", b"\x80")):
        raise InputError(f"{path.name} is {'not a checkpoint' if head else 'empty'}. Use a .safetensors or .pth file.")
    zipped = zipfile.is_zipfile(path)
    with path.open("rb") as file:
        try:
            state = torch.load(path if zipped else file, map_location="cpu", weights_only=True, mmap=zipped)
        except Exception as error:  # torch raises many kinds of error for a broken file.
            # A file that ends in the middle of a class's name also asks for a forbidden one.
            if isinstance(error, pickle.UnpicklingError) and "global" in str(error).lower() and file.read(1):
                raise InputError(f"{path.name} is unsafe: it holds pickled code, which was not run.") from None
            raise InputError(f"{path.name} is cut short or damaged. Download or copy it again.") from None
    if isinstance(state, dict):
        state = state.get("state_dict", state)
    if not isinstance(state, dict) or not state or not all(isinstance(value, Tensor) for value in state.values()):
        raise InputError(f"{path.name} is not a checkpoint: it holds something other than named tensors.")
    return {str(key).removeprefix("module."): value for key, value in state.items()}
