"""The files in cases/, made by ffmpeg and Pillow from one known clip. cases.json says what each must give."""

import json

import numpy as np
import pytest
import torch

from hvdm_core import InputError
from hvdm_core.media import VideoInfo, probe_video, read_video, stream_video

from .tools import CASES, TRUTH, errors

ALL = json.loads((CASES / "cases.json").read_text(encoding="utf-8"))["cases"]
GOOD = pytest.mark.parametrize("case", [case for case in ALL if "error" not in case], ids=lambda case: case["path"])
CAUSES = {"empty": "empty", "text": "not a video", "truncated": "cut short", "audio": "no video"}


def expected(case):
    frames = TRUTH[case.get("truth_frames", slice(None))][:, : case["height"], : case["width"]].astype(float)
    if case.get("truth_op") == "grey":
        frames[..., :3] = (frames[..., :3] @ [0.299, 0.587, 0.114]).round()[..., None]
    if case.get("truth_op") == "binary_alpha":
        frames[..., 3] = 255 * (frames[..., 3] >= 128)
    if "times_ms" in case:
        frames = frames.repeat([*np.diff(case["times_ms"]) // 100, 1], axis=0)
    return frames[..., : 3 + case["has_alpha"]]


@GOOD
@pytest.mark.parametrize(("dtype", "scale"), [(torch.float32, 255), (torch.uint8, 1)])
def test_a_good_file_gives_its_pictures(case, dtype, scale):
    frames, fps = read_video(CASES / case["path"], dtype=dtype)
    colour, alpha = errors(frames.numpy() * scale, expected(case))
    assert frames.dtype == dtype and frames.is_contiguous()
    assert colour <= case["rgb_tolerance"] and alpha <= case["alpha_tolerance"]
    assert fps == (24 if case["frames"] == 1 or case["path"] == "seq_unpadded" else 10)


@GOOD
def test_probing_streaming_and_windows_agree_with_a_whole_read(case):
    path = CASES / case["path"]
    whole, fps = read_video(path)
    assert probe_video(path) == VideoInfo(len(whole), case["width"], case["height"], fps, case["has_alpha"])
    rate, chunks = stream_video(path, 7)
    assert rate == fps and torch.equal(torch.cat(list(chunks)), whole)
    for start in range(2, len(whole), 5):
        assert torch.equal(read_video(path, start=start, count=4).frames, whole[start : start + 4])


@pytest.mark.parametrize("name", [case["path"] for case in ALL if "error" in case])
@pytest.mark.parametrize("call", [read_video, probe_video, stream_video])
def test_a_broken_file_is_named_with_the_cause(name, call):
    with pytest.raises(InputError, match=f"{name}: .*{CAUSES[name.replace('.', '_').split('_')[1]]}"):
        call(CASES / name)


@pytest.mark.parametrize(
    "name", [case["path"] for case in ALL if "error" not in case and case["path"] != "seq_unpadded"]
)
def test_a_file_cut_anywhere_is_refused(name, tmp_path):
    data = (CASES / name).read_bytes()
    for length in (3, 30, *(len(data) * share // 100 for share in (11, 37, 50, 83, 97))):
        cut = tmp_path / f"{length}-{name}"
        cut.write_bytes(data[:length])
        with pytest.raises(InputError, match=f"{length}-"):
            read_video(cut)


@pytest.mark.parametrize("name", [case["path"] for case in ALL if case.get("frames") and "." in case["path"]])
def test_scrambled_bytes_give_frames_or_an_input_error(name, tmp_path):
    random = np.random.default_rng(0)
    for attempt in range(4):
        data = np.fromfile(CASES / name, np.uint8)
        data[random.integers(0, min(len(data), 600 << 3 * attempt), 6)] = random.integers(0, 256, 6)
        data.tofile(path := tmp_path / f"{attempt}-{name}")
        try:
            assert read_video(path, memory_limit_gb=0.05).frames.isfinite().all()
        except InputError as error:
            assert path.name in str(error)
