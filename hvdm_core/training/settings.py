"""What a training run is told: a preset, then a config file, then single overrides."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

import yaml

from ..checkpoints.format import Storage
from ..configs import Config, parse_config
from ..errors import InputError
from ..layers.model import Precision

# These may differ when a run resumes: they say how long and by what means, not what is learnt.
FREE_TO_CHANGE = ("steps", "minutes", "save_every", "workers", "compile", "cuda_graph", "storage", "licence")


@dataclass(frozen=True, kw_only=True)
class Settings(Config):
    """What every task shares. Each adds its own, `model` among them."""

    steps: int = 1000
    minutes: float | None = None  # End after this much training instead, if that is sooner. Not repeatable.
    batch: int = 4  # Samples a step, over all processes and accumulation passes.
    accumulation: int = 1
    optimizer: Literal["adamw", "muon"] = "adamw"  # Muon, on the matrices, learns faster in short runs.
    learning_rate: float = 1e-4
    weight_decay: float = 0.0
    warmup: int = 0  # Steps.
    cooldown: float = 0.0  # The last share of the run, over which the rate falls to 0.
    clip: float = 1.0  # The largest gradient norm.
    ema: float = 0.0  # Decay of the averaged weights that are exported. 0 exports the raw ones.
    precision: Precision = "auto"
    seed: int = 0
    init: str | None = None  # A checkpoint to fine-tune. Its sizes replace those of `model`.
    validation: float = 0.05  # The share of source videos held out.
    save_every: int = 1000  # Steps between saves, each with a validation.
    workers: int = 2  # Processes that decode and augment.
    compile: bool = False  # torch.compile: about a minute at the start; needs a C compiler.
    cuda_graph: bool = False  # Replay each step as a CUDA graph. For small models on one GPU, not in fp16.
    storage: Storage = "fp32"  # Of model.safetensors.
    licence: str = ""  # A note kept in the checkpoint.

    def __post_init__(self) -> None:
        self.require_at_least(1, "steps", "batch", "accumulation", "save_every")
        self.require_at_least(0, "learning_rate", "weight_decay", "warmup", "cooldown", "seed", "workers")
        if not 0 <= self.ema < 1 or self.clip <= 0 or (self.minutes is not None and self.minutes <= 0):
            raise InputError("ema must be from 0 to below 1, and clip and minutes above 0.")


S = TypeVar("S", bound=Settings)


def resolve(presets: Mapping[str, S], preset: str, file: Path | None = None, overrides: Sequence[str] = ()) -> S:
    """The preset, changed by a YAML or JSON `file` and then by overrides such as `model.width=128`."""
    if preset not in presets:
        raise InputError(f"Unknown preset '{preset}'. Choose from {', '.join(presets)}.")
    values = asdict(presets[preset])
    try:
        if file is not None:
            values = _merged(values, yaml.safe_load(file.read_bytes()) or {})
        for override in overrides:
            key, equals, text = override.partition("=")
            if not equals:
                raise InputError(f"The override '{override}' needs the form key=value.")
            change = yaml.safe_load(text)
            for part in reversed(key.strip().split(".")):
                change = {part: change}
            values = _merged(values, change)
    except (OSError, yaml.YAMLError) as error:
        raise InputError(f"Cannot read the settings: {' '.join(str(error).split())}") from None
    return parse_config(type(presets[preset]), values, "Settings")


def _merged(base: Any, change: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(change, dict)):
        return change
    return base | {key: _merged(base.get(key), value) for key, value in change.items()}
