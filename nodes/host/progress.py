"""One progress bar for a whole node, with previews and cancel."""

from time import monotonic
from typing import Any

import comfy.model_management
import comfy.utils
import latent_preview
from torch import Tensor

_PAUSE = 0.25  # Seconds between reports. One, with its preview, costs a tenth of a small model's step.


class Progress:
    """Call it after each of `total` steps. It raises if the user has cancelled."""

    def __init__(self, total: int = 1, model: Any = None) -> None:
        self.bar = comfy.utils.ProgressBar(total)
        self.done, self.total, self.reported = 0, total, monotonic()
        self.shown = False
        self.previewer = model and latent_preview.get_previewer(model.load_device, model.model.latent_format)

    def __call__(self, clean: Tensor | None = None) -> None:
        self.set(self.done + 1, self.total, clean)

    def set(self, done: int, total: int, clean: Tensor | None = None) -> None:
        """`clean` is the sampler's estimate of the result, in the model's own scale."""
        comfy.model_management.throw_exception_if_processing_interrupted()
        self.done, self.total, now = done, total, monotonic()
        if now - self.reported < _PAUSE and not (self.shown and done >= total):
            return
        self.reported, self.shown = now, True
        preview = None
        if self.previewer and clean is not None:
            preview = self.previewer.decode_latent_to_preview_image("JPEG", clean)
        self.bar.update_absolute(done, total, preview)
