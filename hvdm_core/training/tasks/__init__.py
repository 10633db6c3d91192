"""One task for each kind of model. Each module has a class `<Name>Task`, imported only when it is asked for."""

from importlib import import_module

from ...errors import InputError
from ..task import Task

TASKS = {
    "autoencoder": "AutoencoderTask",
    "denoiser": "DenoiserTask",
    "tvae": "TVAETask",
    "backbone": "BackboneTask",
    "amcm": "AMCMTask",
}


def task_class(name: str) -> type[Task]:
    if name not in TASKS:
        raise InputError(f"Unknown task '{name}'. Choose from {', '.join(TASKS)}.")
    return getattr(import_module(f".{name}", __name__), TASKS[name])
