import base64
import io
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from hvdm_core import write_video

from ..nodes.test_media import CASES, graph

PLAYING = """id => {
    const picture = app.graph.getNodeById(id).widgets.find(w => w.name === 'player').element
        .querySelector('video, img');
    return Boolean(picture?.currentTime || picture?.naturalWidth);
}"""


def thirds():
    """Red that is opaque on the left, half clear in the middle and clear on the right."""
    frames = torch.tensor([1.0, 0, 0, 1]).repeat(6, 63, 95, 1)
    frames[:, :, 32:, 3], frames[:, :, 64:, 3] = 0.5, 0
    return frames


def across(element):
    pixels = np.asarray(Image.open(io.BytesIO(element.screenshot())).convert("RGB")).astype(int)
    height, width, _ = pixels.shape
    return pixels[height // 3, [width // 4, width // 2, 3 * width // 4]]


def player(frontend, node_id):
    frontend.focus(node_id)
    frontend.page.wait_for_function(PLAYING, arg=node_id)
    script = "id => app.graph.getNodeById(id).widgets.find(w => w.name === 'player').element"
    return frontend.page.evaluate_handle(script, node_id).as_element()


@pytest.mark.parametrize("suffix", ["webm", "webp", "apng"])
def test_chromium_shows_a_coloured_page_through_what_we_write(frontend, suffix, tmp_path):
    path = write_video(tmp_path / f"a.{suffix}", thirds(), 10).path
    tag = "video autoplay muted loop" if suffix == "webm" else "img"
    (tmp_path / "page.html").write_text(f'<body style="background: #00f"><{tag} id="it" src="{path.name}">')
    with frontend.page.context.browser.new_page() as page:
        page.goto((tmp_path / "page.html").as_uri())
        page.wait_for_function("Boolean(it.currentTime || it.naturalWidth)")
        assert np.abs(across(page.locator("#it")) - [[255, 0, 0], [128, 0, 127], [0, 0, 255]]).max() <= 4


@pytest.mark.parametrize("name", ["webm", "prores"])
def test_the_saved_clip_plays_in_the_node_over_each_backdrop(frontend, name):
    write_video(frontend.server.input / "thirds.mkv", thirds(), 10)
    frontend.build(graph("thirds.mkv", "played/%date:yyyy%", format=name))
    (saved,) = frontend.run()["2"]["hvdm_video"]
    assert saved["filename"][:4].isdigit()
    shown = player(frontend, 2)
    frontend.screenshot(f"player-{name}")
    assert "95×63, 6 frames, 10 fps, alpha" in shown.inner_text()  # noqa: RUF001
    for backdrop, level in [("white", 255), ("black", 0)]:
        shown.query_selector(f"[name={backdrop}]").click()
        expected = [[255, 0, 0], [128 + level // 2, level // 2, level // 2], [level] * 3]
        assert np.abs(across(shown.query_selector(".hvdm-stage")) - expected).max() <= 5
    nodes = {node["id"]: node for node in frontend.save()["nodes"]}
    assert [len(nodes[number]["widgets_values"]) for number in (1, 2)] == [8, 6]
    assert nodes[2]["properties"]["backdrop"] == "black"


def test_notes_and_names_stay_text(frontend):
    shutil.copy(CASES / "vp9_alpha.webm", frontend.server.input / "notes.webm")
    frontend.build(graph("notes.webm", "notes", format="mp4"))
    frontend.run()
    assert "composited over black" in player(frontend, 2).inner_text()
    frontend.build(graph("<u>gone.webm", "notes"))
    frontend.page.wait_for_function("document.body.textContent.includes('There is no <u>gone.webm')")


def test_dropped_frames_become_one_clip(frontend):
    frontend.build(graph("", "dropped"))
    files = {f"frame_{n}.png": (CASES / f"seq_unpadded/frame_{n}.png").read_bytes() for n in (9, 10, 11)}
    frontend.page.evaluate(
        """files => {
            const dataTransfer = new DataTransfer();
            for (const [name, data] of Object.entries(files))
                dataTransfer.items.add(new File([Uint8Array.from(atob(data), c => c.charCodeAt(0))], name));
            app.graph.getNodeById(1).onDragDrop({dataTransfer});
        }""",
        {name: base64.b64encode(data).decode() for name, data in files.items()},
    )
    assert "3 frames" in player(frontend, 1).inner_text()
    frontend.screenshot("player-load")


@pytest.mark.parametrize("name", ["webm", "prores", "mp4", "webp"])
def test_a_saved_file_opens_as_its_workflow(frontend, name):
    shutil.copy(CASES / "vp9_alpha.webm", frontend.server.input / "embedded.webm")
    frontend.build(graph("embedded.webm", "embedded", format=name))
    (saved,) = frontend.run()["2"]["hvdm_video"]
    frontend.clear()
    frontend.page.evaluate(
        """async saved => {
            const blob = await (await fetch('/view?' + new URLSearchParams(saved))).blob();
            await app.handleFile(new File([blob], saved.filename, {type: blob.type}));
        }""",
        saved,
    )
    frontend.page.wait_for_function("Boolean(app.graph.getNodeById(2))", timeout=20_000)
    values = frontend.page.evaluate("app.graph.getNodeById(2).widgets.map(widget => widget.value)")
    assert values[:2] == ["embedded", name]
