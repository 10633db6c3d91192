"""All that knows ComfyUI's internals: model and VAE adapters, folders, memory and progress."""
