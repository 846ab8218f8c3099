"""What would make a model fit. Each option changes one thing."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from ...core.text import counted, format_memory
from ...formats.targets.gguf import GGUF_FORMATS
from ...formats.targets.sensitive import MODULATION
from . import ktransformers
from .budget import Budget, largest
from .llama_cpp import LlamaCpp

MIN_CONTEXT = 256  # a shorter one is no use to anyone


@dataclass(frozen=True)
class Option:
    kind: str
    summary: str
    device_bytes: int
    """What each device then holds."""
    fits: bool = True
    flags: str = ""
    figures: Mapping[str, int | str] = field(default_factory=dict)

    def to_json(self) -> dict[str, object]:
        facts = {"kind": self.kind, "summary": self.summary, "fits": self.fits}
        return {**facts, "device_bytes": self.device_bytes, "flags": self.flags, **self.figures}


def experts_per_layer(budget: Budget, source_flags: str) -> Iterator[Option]:
    """Keep some experts of every layer on the GPU, as KTransformers does."""
    model, experts = budget.model, budget.model.moe.experts_per_layer
    one = model.moe.one_expert_bytes
    if not (budget.hardware.gpus and experts and one and source_flags):
        return
    kept = largest(experts, lambda count: budget.holds(model.rest_bytes + count * one))
    if kept is not None:
        in_ram = model.moe.routed_bytes - kept * one
        yield Option(
            "experts_per_layer",
            f"{kept:,} of {experts:,} experts per layer on the GPU (KTransformers), "
            f"and {format_memory(in_ram)} of experts in RAM",
            budget.needed_bytes(model.rest_bytes + kept * one),
            in_ram <= budget.hardware.ram_bytes,
            f"{source_flags} {ktransformers.memory_flags(budget, kept)}",
            {"gpu_experts": kept, "ram_bytes": in_ram},
        )


def layers_in_ram(budget: LlamaCpp) -> Iterator[Option]:
    """Move the first layers' experts to RAM, and if that is not enough the first layers too."""
    if not budget.hardware.gpus:
        return
    blocks = budget.stack.blocks
    engine = "llama.cpp" if budget.model.format == "gguf" else "llama.cpp, with a GGUF of this size"
    routed = [index for index, block in enumerate(blocks) if block.expert_bytes]

    def keeping(count: int) -> LlamaCpp:  # the flag counts leading dense layers too
        return replace(budget, cpu_moe=routed[-count - 1] + 1 if count < len(routed) else 0)

    most = len(routed) - 1
    if routed and (kept := largest(most, lambda count: keeping(count).fits)) is not None:
        moved = keeping(kept)
        in_ram = sum(block.expert_bytes for block in blocks[: moved.cpu_moe])
        summary = f"the experts of {kept:,} of {counted(len(routed), 'layer')} on the GPU"
        summary += f" ({engine}), and {format_memory(in_ram)} of experts in RAM"
        yield _offloaded("expert_layers", summary, moved, gpu_layers=kept, ram_bytes=in_ram)
        return
    lean = keeping(0)
    count = largest(len(blocks), lambda count: replace(lean, gpu_layers=count).fits)
    if count is not None:
        moved = replace(lean, gpu_layers=count)
        summary = f"{max(count - 1, 0):,} of {counted(len(blocks) - 1, 'layer')} on the GPU"
        summary += " without their experts" * bool(routed)
        summary += f" ({engine}), and {format_memory(moved.ram_bytes)} in RAM"
        yield _offloaded("layers", summary, moved, n_gpu_layers=count, ram_bytes=moved.ram_bytes)


def smaller_cache(budget: Budget) -> Iterator[Option]:
    """Offer the most precise type of cache that is enough."""
    for kv_dtype in budget.cache_types:
        if (smaller := replace(budget, kv_dtype=kv_dtype)).fits:
            summary = f"a KV cache in {kv_dtype}"
            flags = smaller.flags or ktransformers.FP8_CACHE
            figures = {"kv_dtype": kv_dtype}
            yield Option("kv_dtype", summary, smaller.device_bytes, True, flags, figures)
            return


def shorter_context(budget: Budget) -> Iterator[Option]:
    tokens = largest(budget.context, lambda count: replace(budget, context=count).fits)
    if tokens is not None and tokens >= MIN_CONTEXT:
        shorter, summary = replace(budget, context=tokens), f"a context of {tokens:,} tokens"
        figures = {"context": tokens}
        yield Option("context", summary, shorter.device_bytes, True, shorter.flags, figures)


def more_gpus(budget: Budget) -> Iterator[Option]:
    for gpus in budget.gpu_counts:
        wider = replace(budget, hardware=replace(budget.hardware, gpus=gpus))
        if 0 < budget.hardware.gpus < gpus and wider.fits:
            summary = f"{gpus} such GPUs"
            yield Option("gpus", summary, wider.device_bytes, True, wider.flags, {"gpus": gpus})
            return


def smaller_formats(budget: Budget, sizes: Mapping[str, int]) -> Iterator[Option]:
    for format, nbytes in sizes.items():
        if nbytes < budget.model.total_bytes:
            destination = "DST.gguf" if format in GGUF_FORMATS else "DST"
            yield Option(
                "format",
                f"{format}, which makes the weights {format_memory(nbytes)}",
                budget.needed_bytes(nbytes),
                budget.holds(nbytes),
                f"weightsmith quantize SRC {destination} --format {format}",
                {"format": format, "predicted_bytes": nbytes},
            )


def with_modulation(budget: Budget, sizes: Mapping[str, int]) -> Iterator[Option]:
    """Offer the formats that fit once the modulation is quantized too."""
    for option in smaller_formats(budget, sizes):
        if option.fits:
            summary = f"{option.summary} with its modulation quantized too, which is less exact"
            flags = f"{option.flags} --include {MODULATION}"
            yield replace(option, kind="format_with_modulation", summary=summary, flags=flags)


def _offloaded(kind: str, summary: str, budget: LlamaCpp, **figures: int) -> Option:
    has_ram = budget.ram_bytes <= budget.hardware.ram_bytes
    return Option(kind, summary, budget.device_bytes, has_ram, budget.flags, figures)
