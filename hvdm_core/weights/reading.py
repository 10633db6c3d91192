"""Safetensors files, pickles and diffusers folders. No pickled code is ever run."""

import json
import pickle
import re
import zipfile
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from ..errors import InputError

State = dict[str, Tensor]


def read_tensors(path: Path) -> tuple[State, dict[str, str]]:
    """A file's tensors, and its metadata."""
    with path.open("rb") as file:
        head = file.read(64)
    if head.startswith(b"version https://git-lfs"):
        raise InputError(f"{path.name} is a Git LFS pointer, not the weights. Download the file itself.")
    if head[8:9] != b"{":  # safetensors: eight bytes of length, then JSON.
        return _read_pickle(path, head), {}
    try:
        with safe_open(path, "pt") as file:
            return {key: file.get_tensor(key) for key in file.keys()}, file.metadata() or {}  # noqa: SIM118
    except SafetensorError as error:
        raise InputError(f"{path.name} is cut short or damaged ({error}). Download or copy it again.") from None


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


def read_settings(path: Path) -> dict[str, Any]:
    try:
        settings = json.loads(path.read_bytes()) if path.is_file() else {}
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON ({error}). Download or copy it again.") from None
    return settings if isinstance(settings, dict) else {}


def read_folder(path: Path) -> State:
    """One diffusers model: safetensors before pickles, full precision before a variant, shards joined."""
    for suffix in ("safetensors", "bin"):
        variants: dict[str, list[Path]] = {}
        for file in sorted(path.glob(f"[!.]*.{suffix}")):
            variants.setdefault(re.sub(r"-\d+-of-\d+", "", file.name), []).append(file)
        if variants:
            files = variants[min(variants, key=len)]
            return {key: value for file in files for key, value in read_tensors(file)[0].items()}
    raise InputError(f"{path} holds no .safetensors or .bin weights. Download the whole folder.")
