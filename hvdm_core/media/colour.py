"""Between a codec's pixels and RGB, through libswscale, around its shortcuts."""

from contextlib import suppress

import av
import numpy as np
import torch
from av.video.reformatter import ColorRange, VideoReformatter

BT709 = 1  # The same code names the matrix, the primaries and the transfer curve.
DEEP_WHITE = 255 << 8  # What libswscale takes for white when it converts 16-bit RGB to or from YUV.

# Without the last two flags a picture darkens by a level or two on each trip, and white comes back as 253.
_BILINEAR, _BICUBIC, _FULL_CHROMA, _ACCURATE = 0x2, 0x4, 0x6000, 0x40000
_FCC = 4
_BT601 = 5  # What untagged video is taken for: FFmpeg, and so ComfyUI, writes it that way at any size.
_MATRICES = {1: 1, 4: 4, 7: 7, 9: 9, 10: 9}  # A frame's tag -> libswscale's name for it.
_PQ, _HLG = 16, 18
HDR_TRANSFERS = (_PQ, _HLG)
_BT2020_TO_BT709 = [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]]
_KNEE = 0.75
_PACKED = (("rgb24", "rgba"), ("rgb48le", "rgba64le"))


def to_rgb(
    scaler: VideoReformatter, frame: av.VideoFrame, size: tuple[int, int], alpha: bool, deep: bool
) -> np.ndarray:
    """-> [height, width, 3 + alpha] uint8, or uint16 if `deep` and the frame has more than 8 bits."""
    bits = frame.format.components[0].bits
    deep = deep and bits > 8
    if deep:
        flags = _BICUBIC | _ACCURATE  # Bilinear with full chroma gives garbage at 16 bits.
    else:
        flags = (_BICUBIC if size != (frame.width, frame.height) else _BILINEAR) | _FULL_CHROMA | _ACCURATE
    yuv = not (frame.format.is_rgb or frame.format.has_palette) and len(frame.format.components) > 2
    colour = {}
    if yuv:  # Spelled out, because PyAV before 17 does not read the frame's tags.
        full = frame.color_range == ColorRange.JPEG or frame.format.name.startswith("yuvj")
        colour["src_colorspace"] = _MATRICES.get(frame.colorspace, _BT601)
        colour["src_color_range"] = ColorRange.JPEG if full else ColorRange.MPEG
        # RGB has no matrix, but that PyAV also ignores the source's unless the destination's differs.
        colour["dst_colorspace"], colour["dst_color_range"] = _FCC, ColorRange.JPEG
    pixels = scaler.reformat(frame, *size, _PACKED[deep][alpha], interpolation=flags, **colour).to_ndarray()
    return _stretched(pixels, bits, full) if deep and yuv else pixels


def _stretched(pixels: np.ndarray, bits: int, full_range: bool) -> np.ndarray:
    """libswscale widens samples by shifting them, which leaves white grey and opaque slightly clear."""
    height, width, channels = pixels.shape
    shifts = np.tile(np.array([bits if full_range else 8] * 3 + [bits], np.uint16)[:channels], width)
    rows = np.minimum(pixels.reshape(height, -1), ~(np.uint16(65535) >> shifts))
    rows += rows >> shifts
    return rows.reshape(pixels.shape)


def tone_mapped(pixels: np.ndarray, transfer: int) -> np.ndarray:
    """uint16 BT.2100 RGB, in either of its curves -> float32 BT.709, with 203 nits near white (BT.2408)."""
    signal = torch.from_numpy(pixels / np.float32(65535))
    colour = signal[..., :3]
    if transfer == _PQ:
        root = colour ** (1 / 78.84375)
        nits = 10000 * ((root - 0.8359375).clamp_min(0) / (18.8515625 - 18.6875 * root)) ** (1 / 0.1593017578125)
    else:
        scene = torch.where(
            colour <= 0.5, colour**2 / 3, (((colour - 0.55991073) / 0.17883277).exp() + 0.28466892) / 12
        )
        nits = 1000 * scene * (scene @ torch.tensor([[0.2627], [0.6780], [0.0593]])) ** 0.2
    light = (nits @ torch.tensor(_BT2020_TO_BT709).T / 203).clamp_min(0)
    over = (light - _KNEE).clamp_min(0)  # Highlights ease into white and do not clip.
    colour.copy_((light - over + over / (1 + over / (1 - _KNEE))) ** (1 / 2.4))
    return signal.numpy()


def from_rgb(scaler: VideoReformatter, pixels: np.ndarray, layout: str) -> av.VideoFrame:
    """[H, W, 3 or 4] -> a frame in `layout`; if that is YUV, then BT.709 in the limited range."""
    frame = av.VideoFrame.from_numpy_buffer(
        np.ascontiguousarray(pixels), _PACKED[pixels.itemsize - 1][pixels.shape[2] - 3]
    )
    if not layout.startswith("yuv"):
        return scaler.reformat(frame, format=layout)
    flags = _BICUBIC | _FULL_CHROMA | _ACCURATE
    frame = scaler.reformat(frame, None, None, layout, None, BT709, flags, ColorRange.JPEG, ColorRange.MPEG)
    if layout.startswith("yuva"):  # libswscale adds one to every alpha above a half.
        plane = np.frombuffer(frame.planes[3], pixels.dtype).reshape(len(pixels), -1)  # type: ignore[call-overload]
        plane[:, : frame.width] = pixels[..., 3] >> (8 * pixels.itemsize - frame.format.components[3].bits)
    frame.colorspace, frame.color_range = BT709, ColorRange.MPEG  # ProRes repeats the tags in each frame.
    with suppress(AttributeError):  # Older PyAV can put these two only on the stream.
        frame.color_primaries = frame.color_trc = BT709
    return frame
