"""The nodes on a GPU, with all, some or none of their weights on it. Needs COMFYUI_FLAGS="" (no --cpu)."""

import os

import pytest
import torch

pytestmark = pytest.mark.skipif(
    not torch.cuda.is_available() or "--cpu" in os.environ.get("COMFYUI_FLAGS", "--cpu"),
    reason='Needs a CUDA device, and COMFYUI_FLAGS="".',
)


@pytest.mark.parametrize("loaded", [1.0, 0.5, 0.0])
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 3e-3), ("bf16", 3e-2), ("fp16", 3e-2)])
def test_offloaded_nodes_make_what_the_cpu_makes(host, precision, tolerance, loaded):
    from comfy import model_management as management

    core, pipeline = host.module("hvdm_core"), host.module("hvdm_core.hybrid.pipeline")
    image = torch.linspace(0, 1, 48 * 64 * 3).view(1, 48, 64, 3)
    pair = [core.load(f"starter/{kind}", "cpu", "fp32") for kind in ("autoencoder", "denoiser")]
    expected = torch.cat(list(pipeline.generate(*pair, 20, image=image[0], sampling=pipeline.Sampling(steps=4))))
    (vae,), (model, _) = (host(f"HVDM_Load{kind}", precision=precision) for kind in ("Autoencoder", "Denoiser"))
    whole_load = management.LoadedModel.model_load

    def partial_load(self, _budget=0, **options):
        more = loaded * self.model_memory() - self.model_loaded_memory()  # The host's budget is what may be added.
        return whole_load(self, max(0.1, more) if loaded < 1 else 0, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(management.LoadedModel, "model_load", partial_load)
        positive = host("HVDM_ImageCondition", vae=vae, image=image)[0]
        (made,) = host("HVDM_LongVideoSampler", model=model, vae=vae, positive=positive, frames=20, steps=4)[0]
    for network in (model.model, vae.first_stage_model):
        assert all(weight.is_cuda for weight in network.parameters()) == (loaded == 1)
    assert (made - expected).norm() < tolerance * expected.norm()
    management.unload_all_models()
    assert not any(weight.is_cuda for weight in model.model.parameters())
