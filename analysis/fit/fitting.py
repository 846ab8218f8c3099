"""`fit_model`: whether a model fits some memory, term by term, and what would if it does not."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from ...core.errors import ConfigError, SchemeError, WeightsmithError
from ...core.sizes import parse_size
from ...core.text import format_memory
from ...formats.dialects.detection import is_told_by_headers
from ...loaders.checkpoint import Checkpoint
from ..inspect.inspection import DEFAULT_CONTEXT, inspect_and_open, open_whole
from . import options as fit_options
from .budget import KV_DTYPES, Budget
from .hardware import describe_hardware
from .report import FitReport

MIN_MEMORY_BYTES = 4_096  # less is a number of gigabytes without its G


def fit_model(
    source: str | os.PathLike[str] | Checkpoint,
    *,
    vram: int | str | None = None,
    gpus: int | None = None,
    ram: int | str | None = None,
    context: int | None = None,
    kv_dtype: str = "float16",
    cache: bool = True,
) -> FitReport:
    """Work out, from headers alone, whether a model fits for inference.

    Sizes are bytes or text such as "24G", and `vram` is that of each GPU. What is left out is what
    this machine has free. The context is by default 32,768 tokens, or the model's longest if less.
    """
    if kv_dtype not in KV_DTYPES:
        raise WeightsmithError(
            f"The KV dtype {kv_dtype!r} is unknown.", f"Use {', '.join(KV_DTYPES)}."
        )
    vram, ram = (_memory(size) for size in (vram, ram))
    hardware = describe_hardware(vram, gpus, ram)
    model, opened = inspect_and_open(
        source, DEFAULT_CONTEXT if context is None else context, cache=cache
    )
    context = context or min(DEFAULT_CONTEXT, model.max_context or DEFAULT_CONTEXT)
    budget = Budget(model, hardware, context, kv_dtype)
    notes = list(_caveats(budget))
    if budget.holds(model.total_bytes):
        return FitReport(budget, (), tuple(notes))

    options = [
        *fit_options.experts_per_layer(budget),
        *fit_options.expert_layers(budget),
        *fit_options.shorter_context(budget),
        *fit_options.smaller_formats(budget, _quantized_sizes(opened, notes)),
        *fit_options.more_gpus(budget),
    ]
    if any(not option.fits and "ram_bytes" in option.figures for option in options):
        notes.append(
            f"Experts that leave the GPU must fit in the RAM, {format_memory(hardware.ram_bytes)}."
        )
    return FitReport(
        budget, tuple(sorted(options, key=lambda option: not option.fits)), tuple(notes)
    )


def _memory(size: int | str | None) -> int | None:
    nbytes = parse_size(size) if isinstance(size, str) else size
    if nbytes and 0 < nbytes < MIN_MEMORY_BYTES:
        raise WeightsmithError(
            f"A memory of {nbytes:,} bytes lacks its unit.", "Write it like 24G."
        )
    return nbytes


def _quantized_sizes(source: Path | Checkpoint, notes: list[str]) -> dict[str, int]:
    checkpoint = source if isinstance(source, Checkpoint) else open_whole(source, None)
    if not checkpoint.files and not is_told_by_headers(checkpoint):  # too many requests
        notes.append("Its size in other formats can be worked out once it is downloaded.")
        return {}
    try:
        return fit_options.quantized_sizes(checkpoint)
    except (ConfigError, SchemeError) as error:
        notes.append(f"No other format is offered, because {error.problem}")
        return {}


def _caveats(budget: Budget) -> Iterator[str]:
    model, devices = budget.model, budget.devices
    if budget.hardware.gpus > devices:
        yield f"Tensor parallelism takes a power of two, so only {devices} GPUs count."
    if model.attention_heads and model.attention_heads % devices:
        yield f"Its {model.attention_heads} attention heads do not split over {devices} GPUs."
    if model.kv is None:
        yield "No KV cache is known for it. An image or video model needs room for activations."
    if model.max_context and budget.context > model.max_context:
        yield f"Its config allows a context of only {model.max_context:,} tokens."
    if model.mtp_bytes:
        size = format_memory(model.mtp_bytes)
        yield f"The weights include {size} for multi-token prediction, which some engines skip."
    yield from model.notes
