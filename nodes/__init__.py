"""The pack's nodes: each converts its inputs, calls the core once and hands the result back."""

from comfy_api.latest import ComfyExtension, io


class Extension(ComfyExtension):
    async def get_node_list(self) -> list[type[io.ComfyNode]]:
        return []
