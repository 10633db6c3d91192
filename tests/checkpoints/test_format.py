import json
import os

import pytest
import torch
from safetensors.torch import save_file

import hvdm_core
from hvdm_core import InputError
from hvdm_core.hybrid.unet import Denoiser, DenoiserConfig

CONFIG = DenoiserConfig(widths=(32,), depth=1, embedding_width=8, conditions=("image",), latent_scale=2.5)


@pytest.fixture
def model():
    torch.manual_seed(0)
    return Denoiser(CONFIG)


@pytest.mark.parametrize(("storage", "tolerance"), [("fp32", 0), ("fp16", 1e-3), ("int8", 1e-2)])
def test_a_checkpoint_describes_itself(model, tmp_path, storage, tolerance):
    model.about["licence"] = "Ünïcode"
    hvdm_core.save(model, tmp_path / "no suffix", storage)
    loaded = hvdm_core.load(tmp_path / "no suffix", "cpu", "fp32")
    assert (loaded.config, loaded.about) == (CONFIG, {"licence": "Ünïcode"})
    for key, weight in model.state_dict().items():
        assert (loaded.state_dict()[key] - weight).norm() <= tolerance * weight.norm()


@pytest.mark.parametrize("kept", [0, 0.0001, 0.01, 0.5, 0.999])
@pytest.mark.parametrize("form", ["ours", "zip", "legacy"])
def test_a_cut_short_file_is_named(model, tmp_path, form, kept):
    path = tmp_path / "weights.bin"
    if form == "ours":
        hvdm_core.save(model, path)
    else:
        torch.save(model.state_dict(), path, _use_new_zipfile_serialization=form == "zip")
    os.truncate(path, int(path.stat().st_size * kept))
    with pytest.raises(InputError, match=r"weights.bin is (cut short|empty)"):
        hvdm_core.load(path)


class Marker:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_pickled_code_is_refused_and_never_run(tmp_path):
    torch.save({"xy_token": Marker(tmp_path / "ran")}, tmp_path / "model.pth")
    with pytest.raises(InputError, match="unsafe"):
        hvdm_core.load(tmp_path / "model.pth")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"<!DOCTYPE html><html>Quota exceeded", "not a checkpoint"), (b"version https://git-lfs.github.com", "LFS")],
)
def test_a_failed_download_is_named(tmp_path, content, cause):
    (tmp_path / "model.pth").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        hvdm_core.load(tmp_path / "model.pth")


def test_other_models_are_refused(model, tmp_path):
    save_file({"weight": torch.zeros(2)}, tmp_path / "other.safetensors")
    with pytest.raises(InputError, match="no known layout"):
        hvdm_core.load(tmp_path / "other.safetensors")
    with pytest.raises(InputError, match="it is 'denoiser', and 'autoencoder' is needed"):
        hvdm_core.load("starter/denoiser", kind="autoencoder")
    with pytest.raises(InputError, match="no checkpoint at"):
        hvdm_core.load(tmp_path / "absent.pth")


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        ({"format": 99}, "Update"),
        ({"config": {"widht": 3}}, "unknown key 'widht'"),
        ({"kind": "other"}, "unknown kind"),
    ],
)
def test_a_header_from_another_release_is_named(tmp_path, header, cause):
    header = {"format": 1, "kind": "denoiser", "config": {}, "about": {}} | header
    save_file({"x": torch.zeros(1)}, tmp_path / "m.safetensors", {"hvdm": json.dumps(header)})
    with pytest.raises(InputError, match=cause):
        hvdm_core.load(tmp_path / "m.safetensors")


@pytest.mark.parametrize("fault", ["missing", "extra", "shape"])
def test_a_published_file_must_be_whole(reference, tmp_path, fault):
    state, key = reference.state_dict("hvdm-denoiser-narrow"), "diffusion_model.out_freq.2.bias"
    if fault == "missing":
        del state[key]
    else:
        state[key + "2" * (fault == "extra")] = torch.zeros(5)
    torch.save(state, tmp_path / "model.pth")
    with pytest.raises(InputError, match=r"out\.bias"):
        hvdm_core.load(tmp_path / "model.pth")
