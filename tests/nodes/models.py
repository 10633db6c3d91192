"""Models that a user would put into the server's folders."""

import json
import shutil

import pytest
import torch
from safetensors.torch import save_file

SD_VAE = "vae-ft-mse-840000-ema-pruned.safetensors"


@pytest.fixture(scope="session")
def sd_vae(comfy):
    """The name of the real SD VAE in the stock Load VAE."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    source = "stabilityai/sd-vae-ft-mse", "diffusion_pytorch_model.safetensors"
    link = comfy.models / "vae" / SD_VAE
    if not link.exists():
        try:
            weights = try_to_load_from_cache(*source) or hf_hub_download(*source)
        except Exception as error:
            pytest.skip(f"The SD VAE cannot be downloaded: {error}")
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(weights)
    return SD_VAE


@pytest.fixture(scope="session")
def published(comfy, reference):
    """Seeded checkpoints of the published layouts, in the folder that extra_model_paths.yaml names."""
    folder = comfy.extra / "hvdm"
    layouts = {"hvdm_autoencoder": "hvdm-autoencoder", "hvdm_denoiser": "hvdm-denoiser-narrow"}
    layouts |= {"vae_alpha_encoder": "tvae-encoder", "vae_alpha_decoder": "tvae-decoder-384"}
    unet, text = folder / "animate-anything/unet", folder / "animate-anything/text_encoder"
    if unet.exists():
        return folder
    for name, layout in layouts.items():
        torch.save(reference.state_dict(layout), folder / f"{name}.pth")
    unet.mkdir(parents=True)
    shutil.copy(reference.folder / "animate-anything-narrow.config.json", unet / "config.json")
    save_file(reference.state_dict("animate-anything-narrow"), unet / "diffusion_pytorch_model.safetensors")

    layers = {f"self_attn.{name}_proj": [96, 96] for name in ("q", "k", "v", "out")}
    layers |= {"layer_norm1": [96], "layer_norm2": [96], "mlp.fc1": [384, 96], "mlp.fc2": [96, 384]}
    layers = {f"encoder.layers.0.{name}": shape for name, shape in layers.items()} | {"final_layer_norm": [96]}
    shapes = {f"{name}.weight": shape for name, shape in layers.items()}
    shapes |= {f"{name}.bias": shape[:1] for name, shape in layers.items()}
    shapes |= {"embeddings.token_embedding.weight": [49408, 96], "embeddings.position_embedding.weight": [77, 96]}
    sizes = {"hidden_size": 96, "num_attention_heads": 3, "num_hidden_layers": 1, "vocab_size": 49408}
    text.mkdir()
    (text / "config.json").write_text(json.dumps(sizes | {"hidden_act": "gelu"}))
    state = {f"text_model.{key}": reference.uniform(key, shape) / 2 for key, shape in shapes.items()}
    save_file(state, text / "model.safetensors")
    return folder
