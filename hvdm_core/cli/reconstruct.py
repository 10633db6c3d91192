from pathlib import Path

from .output import Output, Precision, deliver


def main(
    source: Path,
    /,
    *,
    output: Output,
    autoencoder: str = "starter/autoencoder",
    device: str | None = None,
    precision: Precision = "auto",
) -> None:
    """Encode a video and decode it again, to see what an autoencoder keeps.

    Args:
        source: A video, a picture or a folder of frames, of any length and size.
        output: The file to write. Its suffix chooses the format.
        autoencoder: An HVDM checkpoint. It codes the colour; any alpha is copied.
        device: cpu, cuda, cuda:1 or mps. By default the best one present.
        precision: auto is reduced where the device is faster with it.
    """
    from tqdm import tqdm

    from ..checkpoints import load
    from ..hybrid.pipeline import reconstruct
    from ..media import check_destination, probe_video, spread_colour, stream_video

    check_destination(output)
    info = probe_video(source)
    model = load(autoencoder, device, precision, kind="autoencoder")
    fps, chunks = stream_video(source, model.config.window)
    total = 2 * model.tile_count(info.frames, info.height, info.width)
    with tqdm(total=total, unit="tile", delay=1, leave=False, disable=None) as bar:
        deliver(output, reconstruct(model, map(spread_colour, chunks) if info.has_alpha else chunks, bar.update), fps)
