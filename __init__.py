"""ComfyUI's way into the pack."""

import logging
from typing import Any

WEB_DIRECTORY = "web"


async def comfy_entrypoint() -> Any:
    # Imported here, because pytest imports this file where there is no ComfyUI.
    try:
        from .nodes import Extension
    except Exception:
        logging.exception("ComfyUI-HVDM did not load. Is its requirements.txt installed in ComfyUI's Python?")
        raise
    return Extension()
