"""From a file of SAM 2.1's weights to a segmenter that is ready to run."""

from __future__ import annotations

import os
import re

import torch

from ...core.errors import MattingError, WeightsMismatchError
from ...core.progress import Progress, no_progress
from ...formats.names.loading import load_weights
from ...kernels.devices import enough_memory, resolve_device
from ...loaders.checkpoint import Checkpoint
from ...loaders.opening import open_checkpoint
from ..download import downloaded_segmenter
from .names import for_images
from .network import Network
from .segmenter import Segmenter
from .sizes import SIZES, Size, empty_sam

_BLOCK = re.compile(r"(?:^|\.)backbone\.blocks\.\d+\.attn\.qkv\.weight$")


@enough_memory("Free some, or load the segmenter on another device.")
def load_segmenter(
    weights: str | os.PathLike[str] | Checkpoint | None = None,
    *,
    device: torch.device | str = "auto",
    progress: Progress = no_progress,
) -> Segmenter:
    """Load SAM 2.1 strictly, in any of its sizes, from a file or a model folder.

    With no `weights`, it is the one that `download_weights` put in the user's folder.
    """
    device = resolve_device(device)
    if weights is None and (weights := downloaded_segmenter()) is None:
        raise MattingError(
            "No segmenter has been downloaded.",
            "Run `weightsmith download sam2.1-tiny`, or give the path of one.",
        )
    checkpoint = weights if isinstance(weights, Checkpoint) else open_checkpoint(weights)
    checkpoint = for_images(checkpoint)
    size = _find_size(checkpoint)
    sam = empty_sam(size)
    report = load_weights(sam, checkpoint, device=device, progress=progress)
    return Segmenter(Network(sam), f"sam2.1-{size.name}", report, checkpoint.notes)


def _find_size(checkpoint: Checkpoint) -> Size:
    widths = [shape[-1] for name, shape in checkpoint.shapes.items() if _BLOCK.search(name)]
    for size in SIZES:
        if len(widths) == sum(size.blocks) and min(widths) == size.width:
            return size
    raise WeightsMismatchError(
        f"this is not SAM 2.1 in any of its sizes ({', '.join(size.name for size in SIZES)}).",
        "Download sam2.1-tiny, and use that.",
        path=checkpoint.path,
    )
