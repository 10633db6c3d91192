from pathlib import Path
from typing import TYPE_CHECKING, Literal

from ..errors import InputError
from .output import Output, Precision, deliver, note

if TYPE_CHECKING:
    from torch import Tensor


def main(
    *,
    output: Output,
    frames: int = 16,
    image: Path | None = None,
    extend: Path | None = None,
    keep_source: bool = False,
    dynamics: float | None = None,
    dynamics_from: Path | None = None,
    seed: int = 0,
    steps: int = 20,
    width: int | None = None,
    height: int | None = None,
    fps: float | None = None,
    solver: Literal["multistep", "ddim"] = "multistep",
    eta: float = 0.0,
    cfg: float = 1.0,
    autoencoder: str = "starter/autoencoder",
    denoiser: str = "starter/denoiser",
    device: str | None = None,
    precision: Precision = "auto",
) -> None:
    """Make a video with HVDM.

    Args:
        output: The file to write. Its suffix chooses the format.
        frames: How many frames to make.
        image: A picture to start from.
        extend: A clip to continue.
        keep_source: Put the clip given to --extend before the new frames.
        dynamics: How much moves, from 0 to 1. The starter takes 0.7, 0.2 for a picture, or follows the clip.
        dynamics_from: A clip whose amount of motion to match.
        seed: The same seed gives the same video.
        steps: Denoising steps for every 16 frames.
        width: By default the picture's, the clip's or the model's. Given one side, the other keeps the shape.
        height: See --width.
        fps: The rate written. By default the extended clip's, or the model's.
        solver: ddim with --steps 100 --eta 1 is the paper's.
        eta: Fresh noise in each ddim step, from 0 to 1.
        cfg: Above 1 follows the conditions harder, at twice the cost.
        autoencoder: A checkpoint.
        denoiser: A checkpoint trained on that autoencoder.
        device: cpu, cuda, cuda:1 or mps. By default the best one present.
        precision: auto is reduced where the device is faster with it.
    """
    from itertools import chain

    from tqdm import tqdm

    from ..checkpoints import load
    from ..hybrid.pipeline import Sampling, generate, reference_dynamics
    from ..media import check_destination, probe_video, read_video, stream_video

    check_destination(output)
    sampling = Sampling(steps=steps, solver=solver, eta=eta, cfg=cfg)
    if dynamics is not None and dynamics_from:
        raise InputError("Give --dynamics or --dynamics-from, not both.")
    if keep_source and not extend:
        raise InputError("--keep-source needs --extend.")
    if any(side is not None and side < 1 for side in (width, height)):
        raise InputError("--width and --height must be at least 1.")
    coder = load(autoencoder, device, precision, kind="autoencoder")
    model = load(denoiser, device, precision, kind="denoiser")
    window, side = model.config.window, width or height
    size = (width or 0, height or 0) if side else None
    picture = previous = None
    rate = model.config.fps
    if image:
        picture = _opaque(read_video(image, count=1, size=size).frames, image)[0]
    if extend:
        clip = read_video(extend, start=max(0, probe_video(extend).frames - window), size=size)
        previous, rate = _opaque(clip.frames, extend), clip.fps
    if dynamics_from:
        reference = read_video(dynamics_from, count=8 * window + 1, size=model.config.size).frames
        dynamics = reference_dynamics(coder, model, _opaque(reference))
        note(f"{dynamics_from.name} has dynamics {dynamics:.2f}.")
    with tqdm(total=steps * -(-frames // window), unit="step", delay=1, leave=False, disable=None) as bar:
        chunks = generate(
            coder,
            model,
            frames,
            size=(width or side, height or side) if side and not (image or extend) else None,
            image=picture,
            previous=previous,
            dynamics=dynamics,
            seed=seed,
            sampling=sampling,
            on_step=lambda *_: bar.update(),
        )
        if extend and keep_source:
            chunks = chain(map(_opaque, stream_video(extend, size=size)[1]), chunks)
        deliver(output, chunks, rate if fps is None else fps)


def _opaque(frames: "Tensor", path: Path | None = None) -> "Tensor":
    from ..media import composite

    if path and (frames[..., 3:] < 1).any():
        note(f"HVDM makes opaque video, so {path.name} was laid over white. `hvdm animate` keeps transparency.")
    return composite(frames, "white")
