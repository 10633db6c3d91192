"""The pack as a whole: what it imports, and what it tells its users."""

import re
import subprocess
from pathlib import Path
from unittest.mock import patch

import pytest

PACK = Path(__file__).parents[2]


@pytest.fixture
def schemas(comfy):
    return {name: node for name, node in comfy.get("/object_info").items() if "HVDM" in node["python_module"]}


def test_the_pack_loads_with_no_diffusers_opencv_or_network(comfy):
    """In a process of its own, since ComfyUI's other packs may have imported anything."""
    script = """
import asyncio, sys
sys.modules.update(diffusers=None, cv2=None, open_clip=None)
import comfy.cli_args
comfy.cli_args.args.cpu, comfy.cli_args.args.base_directory = True, sys.argv[2]
import nodes
sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo") and sys.exit(event))
assert asyncio.run(nodes.load_custom_node(sys.argv[1])) and "HVDM_Sampler" in nodes.NODE_CLASS_MAPPINGS
"""
    subprocess.run([comfy.python, "-c", script, PACK, comfy.base], cwd=comfy.checkout, check=True)


def test_every_input_and_output_has_a_tooltip(schemas):
    assert len(schemas) >= 20
    for name, node in schemas.items():
        assert name.startswith("HVDM_") and node["description"] and all(node["output_tooltips"]), name
        for field, (_, options) in (node["input"]["required"] | node["input"].get("optional", {})).items():
            assert options.get("tooltip"), (name, field)


def test_every_node_has_a_help_page_that_names_its_inputs(comfy, schemas):
    manual = (PACK / "docs/nodes.md").read_text()
    for name, node in schemas.items():
        page = comfy.fetch(f"/extensions/ComfyUI-HVDM/docs/{name}/en.md").decode()
        assert node["display_name"] in page and node["display_name"] in manual, name
        assert {*node["input"]["required"], *node["input"].get("optional", {})} <= set(re.findall(r"\w+", page)), name


def test_sample_inputs_are_installed_and_a_users_file_is_never_replaced(host, tmp_path):
    (tmp_path / "hvdm_chick.png").write_text("mine")
    with patch("folder_paths.input_directory", str(tmp_path)):
        host.module("nodes.host.folders").install()
    assert (tmp_path / "hvdm_chick.png").read_text() == "mine"
    assert (tmp_path / "hvdm_hills.png").read_bytes() == (PACK / "workflows/inputs/hvdm_hills.png").read_bytes()
