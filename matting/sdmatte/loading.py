"""From a file of weights to an SDMatte that is ready to run."""

from __future__ import annotations

import os
from pathlib import Path

import torch

from ...core.errors import CheckpointError, WeightsMismatchError
from ...core.progress import Progress, no_progress
from ...kernels.devices import resolve_device
from ...loaders.adapt import adapt_keys
from ...loaders.checkpoint import Checkpoint
from ...loaders.modules import load_weights
from ...loaders.opening import open_checkpoint
from ..options import PRECISIONS, VARIANTS, check_choice
from .config import SDMatteConfig, config_file
from .model import SDMatte
from .network import Network
from .text import CaptionEncoder, empty_text_encoder

TEXT_PREFIX = "text_encoder."


def load_sdmatte(
    weights: str | os.PathLike[str] | Checkpoint,
    *,
    config: str | os.PathLike[str] | None = None,
    variant: str = "auto",
    tokenizer: str | os.PathLike[str] | None = None,
    device: torch.device | str = "auto",
    dtype: torch.dtype | str = "auto",
    progress: Progress = no_progress,
) -> SDMatte:
    """Load SDMatte strictly, from its training pickle or any other checkpoint of it.

    The released models need no `config`. For others it is a folder of JSON files, by default the
    one beside the weights with the same stem. `tokenizer` is a folder with CLIP's vocabulary, and
    is needed only for captions.
    """
    check_choice("variant", variant, VARIANTS)
    precision = check_choice("precision", str(dtype).removeprefix("torch."), PRECISIONS)
    device = resolve_device(device)
    checkpoint = weights if isinstance(weights, Checkpoint) else open_checkpoint(weights)
    sizes = find_config(checkpoint, None if config is None else Path(config))

    layout = empty_sdmatte(sizes)
    try:
        adapted, report = adapt_keys(checkpoint, layout)
    except WeightsMismatchError as error:
        if sizes != SDMatteConfig():
            raise
        raise WeightsMismatchError(
            f"{error} An SDMatte of other sizes than the released one needs its configs, "
            f"in {_config_folder(checkpoint)} or through --config."
        ) from error

    # The text encoder comes and goes before the rest is read, so they never share memory.
    vocabulary = None if tokenizer is None else Path(tokenizer)
    captions = CaptionEncoder(adapted.under(TEXT_PREFIX), sizes.text, vocabulary)
    captions.encode("")

    del layout.text_encoder
    layout.to(torch.float32 if precision == "auto" else getattr(torch, precision))
    rest = adapted.without({name for name in adapted if name.startswith(TEXT_PREFIX)})
    load_weights(layout, rest, device=device, progress=progress)
    if variant == "auto":  # nothing but the file's name tells the two apart
        variant = "SDMatte_plus" if "plus" in checkpoint.path.stem.lower() else "SDMatte"
    return SDMatte(layout, captions, variant, report, checkpoint.notes)


def is_sdmatte(checkpoint: Checkpoint) -> bool:
    return any(".bbox_embedding." in name for name in checkpoint)


def find_config(checkpoint: Checkpoint, folder: Path | None = None) -> SDMatteConfig:
    """Return the config in `folder`, or beside the weights, or else the released one."""
    if any("vae.decoder.layers." in name for name in checkpoint):
        raise CheckpointError(
            checkpoint.path,
            "this is LiteSDMatte, which is not served. Use SDMatte or SDMatte_plus.",
        )
    beside = _config_folder(checkpoint)
    if folder is None and not config_file(beside, "unet").is_file():
        return SDMatteConfig()
    return SDMatteConfig.from_folder(folder or beside)


def empty_sdmatte(config: SDMatteConfig) -> Network:
    """Build the whole model, text encoder included, on the meta device."""
    with torch.device("meta"):
        network = Network(config)
    network.text_encoder = empty_text_encoder(config.text)
    return network.eval().requires_grad_(False)


def _config_folder(checkpoint: Checkpoint) -> Path:
    return checkpoint.path if checkpoint.path.is_dir() else checkpoint.path.with_suffix("")
