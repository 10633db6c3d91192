"""The pack's nodes: each converts its inputs, calls the core once and hands the result back."""

from comfy_api.latest import ComfyExtension, io

from . import animate, boxes, conditions, latents, loaders, media, samplers, tvae
from .host import folders


class Extension(ComfyExtension):
    async def get_node_list(self) -> list[type[io.ComfyNode]]:
        folders.install()  # Not in on_load, which older versions never call.
        topics = loaders, latents, conditions, samplers, tvae, boxes, animate, media
        return [node for topic in topics for node in topic.NODES]
