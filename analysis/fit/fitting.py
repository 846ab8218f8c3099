"""`fit_model`: whether a model fits some memory, term by term, and what would if it does not."""

from __future__ import annotations

import os
from collections.abc import Iterator

from ...core.errors import ConfigError, SchemeError, WeightsmithError
from ...core.sizes import parse_size
from ...core.text import format_memory
from ...formats.dialects.detection import is_told_by_headers
from ...loaders.checkpoint import Checkpoint
from ..inspect.inspection import DEFAULT_CONTEXT, inspect_and_open, open_whole
from . import options as fit_options
from .budget import KV_DTYPES, Budget
from .caveats import caveats
from .hardware import describe_hardware
from .ktransformers import source_flags
from .report import FitReport
from .sizes import quantized_sizes, sizes_with_modulation
from .subject import WRITTEN_AS_GGUF, Subject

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
    checkpoint = opened if isinstance(opened, Checkpoint) else open_whole(opened, None)
    subject = Subject(checkpoint, model)
    budget = subject.budget(hardware, context, kv_dtype)
    notes = [*caveats(subject, budget, kv_dtype), *model.notes]
    options = [] if budget.fits else list(_options(subject, budget, notes))
    if any(not option.fits and "ram_bytes" in option.figures for option in options):
        notes.append(
            f"What leaves the GPU must fit in the RAM, {format_memory(hardware.ram_bytes)}."
        )
    options.sort(key=lambda option: not option.fits)
    return FitReport(budget, tuple(options), tuple(notes), subject.kind)


def _options(subject: Subject, budget: Budget, notes: list[str]) -> Iterator[fit_options.Option]:
    if budget.model.kv:
        yield from fit_options.experts_per_layer(budget, source_flags(subject))
        if in_llama_cpp := subject.in_llama_cpp(budget):
            yield from fit_options.layers_in_ram(in_llama_cpp)
        yield from fit_options.smaller_cache(budget)
        yield from fit_options.shorter_context(budget)
    sizes = _quantized_sizes(subject, notes)
    yield from fit_options.smaller_formats(budget, sizes)
    too_large = {format: size for format, size in sizes.items() if not budget.holds(size)}
    if too_large and subject.kind in WRITTEN_AS_GGUF:
        yield from fit_options.with_modulation(
            budget, sizes_with_modulation(subject.checkpoint, too_large)
        )
    yield from fit_options.more_gpus(budget)


def _memory(size: int | str | None) -> int | None:
    nbytes = parse_size(size) if isinstance(size, str) else size
    if nbytes and 0 < nbytes < MIN_MEMORY_BYTES:
        raise WeightsmithError(
            f"A memory of {nbytes:,} bytes lacks its unit.", "Write it like 24G."
        )
    return nbytes


def _quantized_sizes(subject: Subject, notes: list[str]) -> dict[str, int]:
    checkpoint = subject.checkpoint
    if not subject.formats:
        return {}
    if not checkpoint.files and not is_told_by_headers(checkpoint):  # too many requests
        notes.append("Its size in other formats can be worked out once it is downloaded.")
        return {}
    try:
        return quantized_sizes(checkpoint, subject.formats)
    except (ConfigError, SchemeError) as error:
        notes.append(f"No other format is offered, because {error.problem}")
        return {}
