import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image

from hvdm_core import InputError, read_video
from hvdm_core.cli import main
from hvdm_core.transparent.sd_vae import load_sd_vae


@pytest.fixture(scope="module")
def needs_sd_vae():
    try:
        load_sd_vae()
    except InputError as error:
        pytest.skip(str(error))


@pytest.fixture
def artwork(tmp_path):
    pixels = np.zeros((45, 70, 4), np.uint8)
    pixels[10:35, 8:33] = 240, 160, 20, 255
    Image.fromarray(pixels).save(tmp_path / "art work.png")
    return tmp_path / "art work.png"


def test_animate_writes_a_transparent_webm(needs_sd_vae, artwork, tmp_path):
    options = ["--frames", "3", "--size", "48", "--prompt", "swaying", "--boxes", "2:0.55,0.2,0.9,0.8"]
    assert main(["animate", str(artwork), "-o", str(tmp_path / "out.webm"), *options]) == 0
    alpha = read_video(tmp_path / "out.webm").frames[..., 3]
    assert alpha.shape == (3, 45, 70)
    torch.testing.assert_close(
        alpha[[0, 0, 2, 2], 22, [20, 52, 20, 52]], torch.tensor([1.0, 0, 0, 1]), atol=0.1, rtol=0
    )


def test_animate_loads_none_of_the_libraries_that_take_seconds_to_import(needs_sd_vae, artwork, tmp_path):
    script = "import sys; from hvdm_core.cli import main; assert main() == 0; print(*sys.modules)"
    options = ["animate", artwork, "-o", tmp_path / "out.webm", "--frames", "2", "--size", "32", "--steps", "1"]
    out = subprocess.run([sys.executable, "-c", script, *options], capture_output=True, text=True, check=True).stdout
    assert {"torch", "diffusers", "open_clip", "torch._dynamo"} & set(out.split()) == {"torch"}


def test_reconstruct_transparent_codes_the_alpha(needs_sd_vae, artwork, tmp_path):
    assert main(["reconstruct", str(artwork), "-o", str(tmp_path / "out.apng"), "--transparent"]) == 0
    error = (read_video(tmp_path / "out.apng").frames - read_video(artwork).frames)[..., 3].abs()
    assert 0 < error.mean() < 3 / 255


@pytest.mark.parametrize(
    ("options", "cause"),
    [(["--boxes", "0:1,2"], "Cannot read the box"), (["--tvae", "starter/amcm"], "wrong kind"), ([], "transparent")],
)
def test_bad_input_is_one_line_and_writes_nothing(artwork, tmp_path, capsys, options, cause):
    if not options:
        Image.new("RGBA", (8, 8)).save(artwork)
    assert main(["animate", str(artwork), "-o", str(tmp_path / "out.webm"), *options]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert not (tmp_path / "out.webm").exists()
