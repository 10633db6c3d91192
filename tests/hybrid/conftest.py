import pytest

import hvdm_core


@pytest.fixture(scope="session")
def autoencoder():
    return hvdm_core.load("starter/autoencoder")


@pytest.fixture(scope="session")
def denoiser():
    return hvdm_core.load("starter/denoiser")
