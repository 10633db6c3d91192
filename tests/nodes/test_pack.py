import sys

import pytest


def test_the_pack_loads(comfy):
    assert "ComfyUI-HVDM" in comfy.log.read_text()
    assert "IMPORT FAILED" not in comfy.log.read_text()


def test_the_nodes_need_neither_diffusers_nor_opencv(host):
    assert host.module("nodes").Extension
    assert not {"diffusers", "cv2"} & set(sys.modules)
    with pytest.raises(KeyError):
        host("HVDM_Nothing")
    assert host("EmptyImage", width=8)[0].shape == (1, 512, 8, 3)
