"""The nodes on a GPU, with all, some or none of their weights on it. Needs COMFYUI_FLAGS="" (no --cpu)."""

import os
from contextlib import contextmanager
from unittest.mock import patch

import pytest
import torch

pytestmark = pytest.mark.skipif(
    not torch.cuda.is_available() or "--cpu" in os.environ.get("COMFYUI_FLAGS", "--cpu"),
    reason='Needs a CUDA device, and COMFYUI_FLAGS="".',
)


@contextmanager
def offloading(loaded, *networks):
    """The host loads only this share of each model, as it does on a small card."""
    from comfy import model_management as management

    whole_load = management.LoadedModel.model_load

    def partial_load(self, _budget=0, **options):
        more = loaded * self.model_memory() - self.model_loaded_memory()  # The host's budget is what may be added.
        return whole_load(self, max(0.1, more) if loaded < 1 else 0, **options)

    with patch.object(management.LoadedModel, "model_load", partial_load):
        yield
    for network in networks:
        assert all(weight.is_cuda for weight in network.parameters()) == (loaded == 1)
    management.unload_all_models()
    assert not any(weight.is_cuda for weight in networks[0].parameters())


@pytest.mark.parametrize("loaded", [1.0, 0.5, 0.0])
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 3e-3), ("bf16", 3e-2), ("fp16", 3e-2)])
def test_offloaded_nodes_make_what_the_cpu_makes(host, precision, tolerance, loaded):
    core, pipeline = host.module("hvdm_core"), host.module("hvdm_core.hybrid.pipeline")
    image = torch.linspace(0, 1, 48 * 64 * 3).view(1, 48, 64, 3)
    pair = [core.load(f"starter/{kind}", "cpu", "fp32") for kind in ("autoencoder", "denoiser")]
    expected = torch.cat(list(pipeline.generate(*pair, 20, image=image[0], sampling=pipeline.Sampling(steps=4))))
    (vae,), (model, _) = (host(f"HVDM_Load{kind}", precision=precision) for kind in ("Autoencoder", "Denoiser"))
    with offloading(loaded, model.model, vae.first_stage_model):
        positive = host("HVDM_ImageCondition", vae=vae, image=image)[0]
        (made,) = host("HVDM_LongVideoSampler", model=model, vae=vae, positive=positive, frames=20, steps=4)[0]
    assert (made - expected).norm() < tolerance * expected.norm()


@pytest.mark.parametrize("loaded", [1.0, 0.5, 0.0])
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 3e-3), ("bf16", 1e-2), ("fp16", 1e-2)])
def test_offloaded_transparent_nodes_make_what_the_cpu_makes(host, sd_vae, precision, tolerance, loaded):
    import folder_paths

    core, pipeline = host.module("hvdm_core"), host.module("hvdm_core.transparent.pipeline")
    picture = torch.zeros(45, 70, 4)
    picture[10:35, 8:33] = torch.tensor([0.9, 0.6, 0.1, 1])
    shot = {"size": 48, "frames": 6, "seed": 5, "steps": 3, "cfg": 2, "boxes": "5:0.55,0.3,0.9,0.8"}
    model, clip = host("HVDM_LoadBackbone", precision=precision)
    texts = {
        name: host("CLIPTextEncode", clip=clip, text=text)[0]
        for name, text in (("positive", "bouncing"), ("negative", "blurry"))
    }
    backbone, tvae, amcm = (core.load(f"starter/{kind}", "cpu", "fp32") for kind in ("backbone", "tvae", "amcm"))
    load_sd_vae = host.module("hvdm_core.transparent.sd_vae").load_sd_vae
    frozen = load_sd_vae(folder_paths.get_full_path("vae", sd_vae), "cpu", "fp32")
    embedded = (text[0][0].cpu() for text in texts.values())
    expected = pipeline.animate(picture, backbone, tvae, frozen, *embedded, amcm, **shot)

    inputs = texts | {"image": picture[None], "model": host("HVDM_LoadAMCM", model=model)[0]}
    inputs |= {"tvae": host("HVDM_LoadTVAE", precision=precision)[0], "vae": host("VAELoader", vae_name=sd_vae)[0]}
    with offloading(loaded, inputs["tvae"].model):
        images, mask = host("HVDM_TransparentSampler", **inputs, **shot)
    alpha = 1 - mask[..., None]
    assert (alpha - expected[..., 3:]).abs().mean() < tolerance
    assert (images * alpha - expected[..., :3] * expected[..., 3:]).abs().mean() < tolerance
