"""Files that a release wrote must open in every later one. Never write the `format-*` folders again; add one."""

import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import hvdm_core
from hvdm_core.checkpoints.format import FORMAT_VERSION
from hvdm_core.cli import main

VERSIONS = [Path(__file__).parent / f"format-{version}" for version in range(1, FORMAT_VERSION + 1)]


def compute(folder, name, uniform):
    """What the model `name` makes of fixed inputs."""
    model, timestep = hvdm_core.load(folder / f"{name}.safetensors", "cpu", "fp32"), torch.tensor([300])
    latent, boxes = uniform("latent", [1, 4, 4, 4, 4]), uniform("boxes", [1, 4, 4]).abs().sort().values
    if model.kind == "autoencoder":
        return model.decode(model.encode(uniform("video", [1, 3, 4, 16, 16])))
    if model.kind == "denoiser":
        return model(latent, timestep, latent.flip(2), torch.tensor([0.3]))
    if model.kind == "tvae":
        rgba = uniform("rgba", [1, 4, 32, 32]).abs()
        return torch.cat(model.read(rgba[:, :3], model.adjust(rgba, latent[:, :, 0])), 1)
    if model.kind == "amcm":
        return model(0, uniform("features", [4, model.config.sites[0], 2, 2]), boxes)
    return model(latent, timestep, model.text(torch.arange(77)[None]), latent[:, :, :1], motion=4.0)


@pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)
@pytest.mark.parametrize(
    "name", ["autoencoder", "autoencoder-coder", "denoiser", "denoiser-folded", "tvae", "backbone", "amcm"]
)
def test_a_released_checkpoint_computes_what_it_did(folder, name, reference):
    expected = load_file(folder / "outputs.safetensors")[name]
    assert reference.error(compute(folder, name, reference.uniform), expected) < 1e-4


@pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)
def test_a_released_run_resumes(folder, tmp_path):
    run = shutil.copytree(folder / "run", tmp_path / "run")
    words = ["--data", run / "clips", "--out", run / "out", "--preset", "tiny", "--config", run / "settings.yaml"]
    assert main(["train", "autoencoder", "--steps", "4", *map(str, words)]) == 0
    resumed, unbroken = (load_file(path) for path in (run / "out/model.safetensors", run / "after-4-steps.safetensors"))
    assert sum((resumed[key] - value).square().sum() for key, value in unbroken.items()) < 1e-4
