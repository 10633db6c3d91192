import pytest
import torch
from torch.nn import functional as F

import hvdm_core
from hvdm_core.transparent.sd_vae import load_sd_vae


class BlockVAE:
    """An SD VAE whose latent anyone can work out: the mean colour of each 8x8 block, and a channel of zeros."""

    def encode(self, rgb):
        self.given = rgb
        mean = F.pad(F.avg_pool2d(rgb, 8), (0, 0, 0, 0, 0, 1))
        return mean, torch.full_like(mean, 0.5)

    def decode(self, latent):
        return F.interpolate(latent[:, :3], scale_factor=8)


@pytest.fixture
def block_vae():
    return BlockVAE()


@pytest.fixture(scope="session")
def sd_vae():
    try:
        return load_sd_vae()
    except hvdm_core.InputError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def tvae():
    return hvdm_core.load("starter/tvae")


@pytest.fixture(scope="session")
def backbone():
    return hvdm_core.load("starter/backbone")


@pytest.fixture(scope="session")
def amcm():
    return hvdm_core.load("starter/amcm")


@pytest.fixture(scope="session")
def disc():
    def draw(height, width, x, y, radius, edge=2, colour=(1.0, 0.1, 0.1)):
        """A soft disc, with green hidden in the transparent pixels."""
        rows, columns = torch.meshgrid(torch.arange(height) + 0.5, torch.arange(width) + 0.5, indexing="ij")
        alpha = ((radius - torch.hypot(columns - x, rows - y)) / edge).clamp(0, 1)[..., None]
        return torch.cat([torch.where(alpha > 0, torch.tensor(colour), torch.tensor([0.0, 1, 0])), alpha], -1)

    return draw
