"""What would make a model fit. Each option changes one thing."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NoReturn

from ...core.errors import SchemeError
from ...core.text import counted, format_memory
from ...formats.dialects.detection import detect
from ...formats.llama_cpp import with_transformers_names
from ...formats.targets.formats import FORMATS
from ...formats.targets.layer_choice import choose_layers
from ...formats.targets.plain import output_dtype, plain_view
from ...loaders.checkpoint import Checkpoint
from ...loaders.tensors.lazy import Derived
from .budget import Budget, largest

MIN_CONTEXT = 256  # a shorter one is no use to anyone
MAX_SUGGESTED_GPUS = 64
LLAMA_CPP_KV_TYPES = {
    "float32": "f32",
    "bfloat16": "bf16",
    "q8_0": "q8_0",
    "q4_0": "q4_0",
    "fp8": "q8_0",
}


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


def experts_per_layer(budget: Budget) -> Iterator[Option]:
    """Keep some experts of every layer on the GPU, as KTransformers does."""
    model, experts = budget.model, budget.model.moe.experts_per_layer
    one = model.moe.one_expert_bytes
    if not (budget.hardware.gpus and experts and one):
        return
    kept = largest(experts, lambda count: budget.holds(model.rest_bytes + count * one))
    if kept is not None:
        flags = f"--kt-num-gpu-experts {kept} --tensor-parallel-size {budget.devices}"
        flags += f" --max-total-tokens {budget.context}"
        flags += " --kv-cache-dtype fp8_e4m3" if budget.kv_dtype == "fp8" else ""
        summary = f"{kept:,} of {experts:,} experts per layer on the GPU (KTransformers)"
        yield _offloading(budget, "experts_per_layer", summary, kept * one, flags, gpu_experts=kept)


def expert_layers(budget: Budget) -> Iterator[Option]:
    """Keep the experts of the last layers on the GPU, as llama.cpp does."""
    model, layers = budget.model, budget.model.moe.layers
    if not (budget.hardware.gpus and layers):
        return

    def of_last(count: int) -> int:
        return sum(layer.routed_bytes for layer in layers[len(layers) - count :])

    kept = largest(len(layers) - 1, lambda count: budget.holds(model.rest_bytes + of_last(count)))
    if kept is not None:
        first_on_gpu = layers[-kept - 1].index + 1  # the flag counts leading dense layers too
        flags = f"--n-gpu-layers 999 --n-cpu-moe {first_on_gpu} --ctx-size {budget.context}"
        if kind := LLAMA_CPP_KV_TYPES.get(budget.kv_dtype):
            flags += f" --cache-type-k {kind} --cache-type-v {kind}"
        summary = (
            f"the experts of {kept:,} of {counted(len(layers), 'layer')} on the GPU (llama.cpp)"
        )
        yield _offloading(budget, "expert_layers", summary, of_last(kept), flags, gpu_layers=kept)


def shorter_context(budget: Budget) -> Iterator[Option]:
    weights = budget.model.total_bytes
    tokens = largest(budget.context, lambda count: replace(budget, context=count).holds(weights))
    if tokens is not None and tokens >= MIN_CONTEXT:
        needed = replace(budget, context=tokens).needed_bytes(weights)
        summary = f"a context of {tokens:,} tokens"
        yield Option("context", summary, needed, figures={"context": tokens})


def more_gpus(budget: Budget) -> Iterator[Option]:
    weights, heads = budget.model.total_bytes, budget.model.attention_heads
    while budget.hardware.gpus and 2 * budget.devices <= MAX_SUGGESTED_GPUS:
        budget = replace(budget, hardware=replace(budget.hardware, gpus=2 * budget.devices))
        if heads and heads % budget.devices:
            return
        if budget.holds(weights):
            summary, needed = f"{budget.devices} such GPUs", budget.needed_bytes(weights)
            yield Option("gpus", summary, needed, figures={"gpus": budget.devices})
            return


def smaller_formats(budget: Budget, sizes: Mapping[str, int]) -> Iterator[Option]:
    for format, nbytes in sizes.items():
        if nbytes < budget.model.total_bytes:
            yield Option(
                "format",
                f"{format}, which makes the weights {format_memory(nbytes)}",
                budget.needed_bytes(nbytes),
                budget.holds(nbytes),
                f"weightsmith quantize SRC DST --format {format}",
                {"format": format, "predicted_bytes": nbytes},
            )


def quantized_sizes(checkpoint: Checkpoint) -> dict[str, int]:
    """Return the bytes of tensors that `quantize` would write, in each format that suits."""

    def unread() -> NoReturn:
        raise SchemeError(checkpoint.path, "its size in another format depends on its values.")

    found = detect(checkpoint)
    dtype = output_dtype(checkpoint, found, "auto")
    plain = plain_view(checkpoint, found, dtype, lambda _, info: Derived(info, unread))
    plain, sizes = with_transformers_names(plain), {}
    for name, format in FORMATS.items():
        if bool(format.method) != ("model_type" in plain.config):  # its reader would not load it
            continue
        with suppress(SchemeError):  # it would find nothing to quantize
            choice = choose_layers(plain, format, None, (), ())
            outputs = (format.outputs(n, plain.info(n), choice.scheme) for n in choice.quantized)
            quantized_bytes = sum(output.info.nbytes for group in outputs for output in group)
            sizes[name] = plain.without(set(choice.quantized)).nbytes + quantized_bytes
    return sizes


def _offloading(
    budget: Budget, kind: str, summary: str, kept_bytes: int, flags: str, **figures: int
) -> Option:
    model = budget.model
    ram_bytes = model.moe.routed_bytes - kept_bytes
    return Option(
        kind,
        f"{summary}, and {format_memory(ram_bytes)} of experts in RAM",
        budget.needed_bytes(model.rest_bytes + kept_bytes),
        ram_bytes <= budget.hardware.ram_bytes,
        flags if model.kv else "",  # both engines are for language models
        {**figures, "ram_bytes": ram_bytes},
    )
