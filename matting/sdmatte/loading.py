"""From a file of weights to an SDMatte that is ready to run."""

from __future__ import annotations

import os
from pathlib import Path

import torch

from ...core.errors import Option, WeightsMismatchError
from ...core.progress import Progress, no_progress
from ...formats.names.adapt import adapt_keys
from ...formats.names.loading import load_weights
from ...kernels.devices import enough_memory, resolve_device
from ...loaders.checkpoint import Checkpoint
from ...loaders.opening import open_checkpoint
from ..options import PRECISIONS, VARIANTS, check_choice
from .config import SDMatteConfig, config_file
from .host import Host
from .lite import is_lite, lite_config
from .model import SDMatte
from .network import Network
from .precision import OverflowGuard, choose_dtype
from .text import CaptionEncoder, empty_text_encoder

TEXT_PREFIX = "text_encoder."


@enough_memory("Free some, or load the model on another device.")
def load_sdmatte(
    weights: str | os.PathLike[str] | Checkpoint,
    *,
    config: str | os.PathLike[str] | None = None,
    variant: str = "auto",
    tokenizer: str | os.PathLike[str] | None = None,
    device: torch.device | str = "auto",
    dtype: torch.dtype | str = "auto",
    runs_on: torch.device | str | None = None,
    progress: Progress = no_progress,
) -> SDMatte:
    """Load SDMatte or LiteSDMatte strictly, from its training pickle or any other checkpoint of it.

    The released models need no `config`. For others it is a folder of JSON files, by default the
    one beside the weights with the same stem. `tokenizer` is a folder with CLIP's vocabulary, and
    is needed only for captions. `dtype` auto is float16 on a GPU and float32 on a CPU; a caller
    that will move the network names where to in `runs_on`. A part that overflows half precision
    goes on in float32.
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
            error.problem,
            f"{error.advice} An SDMatte of other sizes than the released one needs its configs, in "
            f"{_config_folder(checkpoint)}.",
            Option("config", "Or give them with {}."),
            error.path,
        ) from error

    # The text encoder comes and goes before the rest is read, so they never share memory.
    vocabulary = None if tokenizer is None else Path(tokenizer)
    captions = CaptionEncoder(adapted.under(TEXT_PREFIX), sizes.text, vocabulary)
    captions.encode("")

    del layout.text_encoder
    layout.to(choose_dtype(precision, torch.device(runs_on or device)))
    rest = adapted.without({name for name in adapted if name.startswith(TEXT_PREFIX)})
    load_weights(layout, rest, device=device, progress=progress)
    if is_lite(checkpoint.shapes):
        variant = "LiteSDMatte"
    elif variant == "auto":  # nothing but the file's name tells the two apart
        variant = "SDMatte_plus" if "plus" in checkpoint.path.stem.lower() else "SDMatte"
    guard = OverflowGuard(layout, rest, Host())
    return SDMatte(layout, captions, variant, report, checkpoint.notes, guard)


def is_sdmatte(checkpoint: Checkpoint) -> bool:
    return any(".bbox_embedding." in name for name in checkpoint)


def find_config(checkpoint: Checkpoint, folder: Path | None = None) -> SDMatteConfig:
    """Return the config in `folder`, or beside the weights, or else the released one.

    LiteSDMatte's is read from its tensors.
    """
    beside = _config_folder(checkpoint)
    if folder is None and not config_file(beside, "unet").is_file():
        return lite_config(checkpoint.shapes) if is_lite(checkpoint.shapes) else SDMatteConfig()
    return SDMatteConfig.from_folder(folder or beside)


def empty_sdmatte(config: SDMatteConfig) -> Network:
    """Build the whole model, text encoder included, on the meta device."""
    with torch.device("meta"):
        network = Network(config)
    network.text_encoder = empty_text_encoder(config.text)
    return network.eval().requires_grad_(False)


def _config_folder(checkpoint: Checkpoint) -> Path:
    return checkpoint.path if checkpoint.path.is_dir() else checkpoint.path.with_suffix("")
