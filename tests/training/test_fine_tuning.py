"""Starting from the published layouts, filled with seeded weights."""

import json
import shutil
from dataclasses import replace

import pytest
import torch
from safetensors.torch import save_file

from hvdm_core import InputError, load, save


def drift(before, after):
    """The largest change of any weight that both models have."""
    old, new = before.state_dict(), after.state_dict()
    return max(float((old[key] - new[key]).abs().max()) for key in old)


@pytest.mark.slow
def test_the_published_denoiser_is_taught_the_image_and_the_dial(runs, reference, tmp_path):
    torch.save(reference.state_dict("hvdm-denoiser-narrow"), path := tmp_path / "published.pth")
    published, x, timestep = load(path, "cpu", "fp32"), reference.uniform("x", [1, 4, 16, 8, 8]), torch.tensor([300])
    with pytest.raises(InputError):
        published.require("dynamics")

    coder = load(runs.plain("autoencoder"), "cpu", "fp32")  # In place of the published one, at 1/1000 of its cost.
    coder.about["latent_space"] = published.about["latent_space"]
    save(coder, stand_in := tmp_path / "coder.safetensors")

    def tuned(*changes):
        common = [
            f"init={path}",
            f"autoencoder={stand_in}",
            "steps=1",
            "batch=1",
            "clips.size=64",
            "variants=1",
            "dynamics_share=1",
            "warmup=0",
        ]
        return load(runs.train("denoiser", tmp_path / changes[0], *common, *changes), "cpu", "fp32")

    untouched, taught = tuned("learning_rate=0"), tuned("learning_rate=1e-4")
    assert drift(published, untouched) == 0
    assert reference.error(untouched(x, timestep, x, torch.tensor([0.9])), published(x, timestep, x)) < 1e-5
    assert set(taught.config.conditions) == {"previous", "image", "dynamics"}
    assert 0 < drift(published, taught) < 1.1e-4
    assert reference.error(*(taught(x, timestep, x, torch.tensor([dial])) for dial in (0.1, 0.9))) > 1e-4


@pytest.fixture
def published_tvae(reference, tmp_path):
    torch.save(reference.state_dict("tvae-encoder"), tmp_path / "vae_alpha_encoder.pth")
    torch.save(reference.state_dict("tvae-decoder-384"), tmp_path / "vae_alpha_decoder.pth")
    return tmp_path / "vae_alpha_decoder.pth"


@pytest.mark.slow
def test_the_published_tvae_is_fine_tuned(runs, published_tvae, tmp_path):
    changes = [f"init={published_tvae}", "size=64", "steps=1", "warmup=0", "learning_rate=1e-4", "cached=0"]
    tuned = load(runs.train("tvae", tmp_path / "run", *changes), "cpu", "fp32")
    assert 0 < drift(load(published_tvae, "cpu", "fp32"), tuned) < 1.1e-4


def text_encoder(folder, width=96):
    """A one-layer CLIP text model under transformers' names."""
    shapes = {"embeddings.token_embedding.weight": (49408, width), "embeddings.position_embedding.weight": (77, width)}
    layers = {f"self_attn.{name}_proj": (width, width) for name in ("q", "k", "v", "out")}
    layers |= {
        "mlp.fc1": (4 * width, width),
        "mlp.fc2": (width, 4 * width),
        "layer_norm1": (width,),
        "layer_norm2": (width,),
    }
    for name, shape in (
        {f"encoder.layers.0.{k}": v for k, v in layers.items()} | {"final_layer_norm": (width,)}
    ).items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    folder.mkdir()
    save_file(
        {f"text_model.{key}": 0.1 * torch.randn(shape) for key, shape in shapes.items()}, folder / "model.safetensors"
    )
    sizes = {"hidden_size": width, "num_attention_heads": 3, "num_hidden_layers": 1, "vocab_size": 49408}
    (folder / "config.json").write_text(json.dumps(sizes | {"hidden_act": "gelu"}))


@pytest.mark.slow
def test_the_published_backbone_is_fine_tuned_and_given_an_amcm(runs, reference, published_tvae, tmp_path):
    (unet := tmp_path / "published/unet").mkdir(parents=True)
    shutil.copy(reference.folder / "animate-anything-narrow.config.json", unet / "config.json")
    save_file(reference.state_dict("animate-anything-narrow"), unet / "diffusion_pytorch_model.safetensors")
    text_encoder(unet.parent / "text_encoder")
    published = load(unet.parent, "cpu", "fp32")
    published.config = replace(published.config, size=64, window=4, steps=2)  # 16 frames of 384 px take minutes.
    save(published, start := tmp_path / "start.safetensors")
    common = [f"tvae={published_tvae}", "steps=1", "batch=1", "warmup=0", "learning_rate=1e-4", "most_clips=1"]

    tuned = load(runs.train("backbone", tmp_path / "backbone", f"init={start}", *common), "cpu", "fp32")
    assert 0 < drift(published, tuned) < 1.1e-4
    assert drift(published.text, tuned.text) == 0

    amcm = runs.train("amcm", tmp_path / "amcm", f"backbone={start}", *common)
    assert load(amcm).config.sites == published.config.sites
    assert any(held["exp_avg"].any() for held in runs.state(amcm.parent)["optimizer"].values())
