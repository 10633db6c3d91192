"""The two state dicts that HVDM's authors published."""

from pathlib import Path

from einops import rearrange

from ..hybrid.config import AutoencoderConfig
from ..hybrid.unet import DenoiserConfig
from ..weights.reading import State
from ..weights.renaming import count, rename
from .format import Checkpoint

_ABOUT = {"source": "hxngiee/HVDM", "licence": "None stated by its authors.", "latent_space": "published"}
_HEAD_WIDTH = 64

_AUTOENCODER_KEYS = [
    (r"^encoder\.to_patch_embedding", "from_pixels"),
    (r"^to_pixel\.1", "to_pixels"),
    (r"^pre_freq", "to_latent"),
    (r"^post_freq", "from_latent"),
    (r"^interaction\.layers", "fusion.blocks"),
    (r"^(encoder|decoder)\.layers", r"\1"),
    (r"^(xy|yt|xt)_quant_attn\.layers\.(\d+)\.0", r"triplane.\1.layers.\2.attention"),
    (r"^(xy|yt|xt)_quant_attn\.layers\.(\d+)\.1", r"triplane.\1.layers.\2.feed"),
    (r"^(xy|yt|xt)_token", r"triplane.\1.token"),
    (r"^(xy|yt|xt)_pos_embedding", r"triplane.\1.positions"),
    (r"(\.\d+)\.0\.(fn|norm)", r"\1.time.\2"),
    (r"(\.\d+)\.1\.(fn|norm)", r"\1.space.\2"),
    (r"(\.\d+)\.2\.(fn|norm)", r"\1.feed.\2"),
    (r"fn\.to_out\.0", "out"),
    (r"fn\.to_(\w+)", r"\1"),
    (r"fn\.net\.0", "mlp.up"),
    (r"fn\.net\.3", "mlp.down"),
    *(
        (rf"^(low|high)_freq{part}\.{3 * i + offset}\.", rf"volume.\1.{layers}.{first + i}.")
        for part, first, stages in (("", 0, 4), ("_mid", 4, 2))
        for i in range(stages)
        for offset, layers in enumerate(("convs", "norms"))
    ),
]

_DENOISER_KEYS = [
    (r"^diffusion_model\.", ""),
    (r"^time_embed", "embed_time"),
    (r"^input_conv_blocks\.0\.0", "stem"),
    (r"^middle_conv_block\.2", "middle.1"),
    (r"^middle_conv_block", "middle"),
    (r"^out_freq\.0", "out_norm"),
    (r"^out_freq\.2", "out"),
    (r"in_layers\.0", "norm1"),
    (r"in_layers\.2", "conv1"),
    (r"emb_layers\.1", "modulation"),
    (r"out_layers\.0", "norm2"),
    (r"out_layers\.3", "conv2"),
    (r"skip_connection", "skip"),
]


def autoencoder(state: State, path: Path) -> Checkpoint | None:
    if "xy_token" not in state:
        return None
    # The buffers are constants that we compute.
    state = rename({k: v for k, v in state.items() if k != "coords" and "rot_emb" not in k}, _AUTOENCODER_KEYS)
    for key, value in list(state.items()):
        if key.endswith(("time.qkv.weight", "space.qkv.weight")):
            order = _pairs_as_halves(len(value) // 3 * 2)
            state[key] = value[order + list(range(len(order), len(value)))]
        elif key.endswith((".q.weight", ".k.weight")):
            state[key] = value[_pairs_as_halves(len(value))]
        elif key.endswith("weight") and (".convs." in key or "_latent" in key):
            state[key] = value[:, :, 0] if ".convs." in key else value.flatten(1)
    state["to_pixels.weight"] = rearrange(state["to_pixels.weight"], "d c y x -> (y x c) d")
    state["to_pixels.bias"] = state["to_pixels.bias"].repeat(64)
    config = AutoencoderConfig(
        fusion="published",
        width=len(state["from_pixels.weight"]),
        heads=state["encoder.0.time.out.weight"].shape[1] // _HEAD_WIDTH,
        encoder_depth=count(state, "encoder."),
        decoder_depth=count(state, "decoder."),
        fusion_depth=count(state, "fusion.blocks."),
        plane_depth=count(state, "triplane.xy.layers."),
        volume_widths=tuple(len(state[f"volume.low.convs.{i}.weight"]) for i in range(6)),
    )
    return Checkpoint("autoencoder", config, state, _ABOUT)


def _pairs_as_halves(rows: int) -> list[int]:
    """Their rotary pairs are neighbours and ours half a head apart. Reordering q and k alike changes no score."""
    in_head = [*range(0, _HEAD_WIDTH, 2), *range(1, _HEAD_WIDTH, 2)]
    return [head + i for head in range(0, rows, _HEAD_WIDTH) for i in in_head]


def denoiser(state: State, path: Path) -> Checkpoint | None:
    if "diffusion_model.input_conv_blocks.0.0.weight" not in state:
        return None
    state = rename({k: v for k, v in state.items() if k != "diffusion_model.zeros"}, _DENOISER_KEYS)
    for theirs, ours in (("input_conv_blocks", "down"), ("output_conv_blocks", "up")):
        blocks = sorted({tuple(map(int, key.split(".")[1:3])) for key in state if key.startswith(theirs)})
        state = rename(state, [(rf"^{theirs}\.{a}\.{b}\.", f"{ours}.{i}.") for i, (a, b) in enumerate(blocks)])
    downs = count(state, "down.")  # levels * (depth + 1) - 1; going up there is one block more a level.
    levels = max(1, count(state, "up.") - downs)
    depth = (downs + 1) // levels - 1
    config = DenoiserConfig(
        widths=tuple(len(state[f"down.{level * (depth + 1)}.conv1.weight"]) for level in range(levels)),
        depth=depth,
        embedding_width=len(state["embed_time.0.weight"]),
        conditions=("previous",),
    )
    return Checkpoint("denoiser", config, state, _ABOUT)
