"""A checkpoint as a lazy view of quantized weights."""

from __future__ import annotations

from collections.abc import Iterable

import torch

from ..core.errors import Option, WeightsmithError
from ..core.progress import Progress, no_progress
from ..core.sizes import DEFAULT_MEMORY_BYTES
from ..core.text import shown
from ..formats.llama_cpp import with_transformers_names
from ..formats.targets.comfy import HostCheck
from ..formats.targets.formats import MAX_GROUP_SIZE, Format
from ..formats.targets.gguf import ALL_FORMATS, GGUF_FORMATS, TO_SIZE, with_convolutions
from ..formats.targets.gguf_reader import diffusion_model_in, refuse_text_model
from ..formats.targets.layer_choice import choose_layers
from ..formats.targets.readers import as_its_reader_names_it, what_its_reader_takes
from ..kernels.devices import resolve_device
from ..kernels.workspace import Workspace
from ..loaders.checkpoint import Checkpoint
from .dequantize import dequantize
from .gguf import GGUFQuantizer
from .quantizer import Quantizer


def quantize(
    checkpoint: Checkpoint,
    format: str,
    *,
    group_size: int | None = None,
    ignore: Iterable[str] = (),
    include: Iterable[str] = (),
    device: torch.device | str = "auto",
    max_memory: int = DEFAULT_MEMORY_BYTES,
    size: int | None = None,
    progress: Progress = no_progress,
    host_check: HostCheck | None = None,
) -> tuple[Checkpoint, Quantizer]:
    """Return a view in which each weight is rounded to `format` when it is read.

    A quantized checkpoint is decoded on the way. Embeddings, norms, routers and the output head
    stay as they are unless `include` names them, and so do the layers that `ignore` names; both
    take exact names or "re:" and an expression. The second result's `report()` gives the errors.

    "gguf-fit" takes the most bytes that the file may have as `size`. It reads every weight at once,
    with `progress`, to choose their types.

    A diffusion model also keeps its input, time, text, modulation and final layers. Inside ComfyUI,
    `host_check` asks it which layers it would misload.
    """
    writer = _checked_format(format, group_size, size)
    checkpoint = what_its_reader_takes(checkpoint, writer)
    if format in GGUF_FORMATS:
        refuse_text_model(checkpoint)
    ignore, include = list(ignore), list(include)
    plain, _ = dequantize(checkpoint, device=device, max_memory=max_memory)
    plain = as_its_reader_names_it(with_transformers_names(plain), writer)
    if format in GGUF_FORMATS:
        plain = diffusion_model_in(plain)
    choice = choose_layers(plain, writer, group_size, ignore, include, host_check)
    workspace = Workspace.within(resolve_device(device), max_memory)
    if format in GGUF_FORMATS:
        choice = with_convolutions(plain, choice, ignore, include)
        fixed = GGUFQuantizer(plain, format, choice, workspace)
        quantizer: Quantizer = fixed if size is None else fixed.within(size, progress)
    else:
        quantizer = Quantizer(plain, format, choice, workspace)
    return quantizer.view, quantizer


def _checked_format(format: str, group_size: int | None, size: int | None) -> Format:
    if format not in ALL_FORMATS:
        raise WeightsmithError(
            f"The format {format!r} is unknown.", f"Choose from {', '.join(ALL_FORMATS)}."
        )
    writer = ALL_FORMATS[format]
    if group_size is not None and not (writer.group_sizes and 0 < group_size <= MAX_GROUP_SIZE):
        allowed = f"one from 1 to {MAX_GROUP_SIZE:,}" if writer.group_sizes else "none"
        raise WeightsmithError(
            f"{format} cannot have a group size of {shown(group_size)}.", f"Give {allowed}."
        )
    if format == TO_SIZE and size is None:
        raise WeightsmithError(
            f"{TO_SIZE} needs a size to fit.",
            "",
            Option("size", "Give one, such as 10GB, with {}."),
        )
    if format != TO_SIZE and size is not None:
        raise WeightsmithError(
            f"{format} cannot be made to fit a size.", f"Choose {TO_SIZE}, or give no size."
        )
    return writer
