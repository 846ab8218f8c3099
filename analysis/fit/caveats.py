"""What a reader must know to trust a report's figures."""

from __future__ import annotations

from collections.abc import Iterator

from ...core.text import format_memory
from ...formats.kinds import Kind
from ..model.anatomy import Part
from .budget import Budget, WeightsAlone
from .llama_cpp import LlamaCpp
from .subject import Subject

AS_ENCODER = "As a text encoder in ComfyUI it needs no such cache: see the Fit Workflow node."


def caveats(subject: Subject, budget: Budget, kv_dtype: str) -> Iterator[str]:
    """`kv_dtype` is the one that was asked for."""
    if isinstance(budget, WeightsAlone):
        yield from _in_a_workflow(subject.kind, budget)
        return
    model = budget.model
    if isinstance(budget, LlamaCpp):
        yield from _in_llama_cpp(budget, kv_dtype)
    else:
        yield from _in_tensor_parallel(budget)
    if model.kv is None:
        yield "Neither a config nor the weights tell the size of its KV cache."
    if budget.is_cache_assumed:
        yield "It has no config, so the KV cache is the most that its weights allow."
        yield AS_ENCODER
    if model.max_context and budget.context > model.max_context:
        yield f"Its config allows a context of only {model.max_context:,} tokens."
    if model.mtp_bytes:
        size = format_memory(model.mtp_bytes)
        yield f"The weights include {size} for multi-token prediction, which some engines skip."


def _in_tensor_parallel(budget: Budget) -> Iterator[str]:
    heads, devices = budget.model.attention_heads, budget.devices
    if budget.hardware.gpus > devices:
        yield f"Tensor parallelism takes a power of two, so only {devices} GPUs count."
    if heads and heads % devices:
        yield f"Its {heads} attention heads do not split over {devices} GPUs."


def _in_llama_cpp(budget: LlamaCpp, kv_dtype: str) -> Iterator[str]:
    if budget.kv_dtype != kv_dtype:
        yield f"llama.cpp has no {kv_dtype} cache for this model, so {budget.kv_dtype} is counted."
    if budget.hardware.gpus:
        yield f"llama.cpp keeps the input embedding, {format_memory(budget.ram_bytes)}, in RAM."
    if not budget.fits:
        yield AS_ENCODER


def _in_a_workflow(kind: Kind, budget: Budget) -> Iterator[str]:
    model, hardware = budget.model, budget.hardware
    if kind is Kind.UNKNOWN:
        yield "Its kind is unknown, and so is the working memory that it needs."
        return
    if kind is Kind.LORA:
        yield "A LoRA does not run by itself. What must fit is the model that it is applied to."
    yield (
        "The working memory, for activations, depends on the workflow. For a video it can be more "
        "than the weights. In ComfyUI, the Fit Workflow node estimates it for your size of picture."
    )
    if kind is Kind.ALL_IN_ONE:
        names = (Part.TEXT_ENCODER.value, Part.VAE.value)
        others = sum(share.nbytes for share in model.components if share.name in names)
        yield (
            f"The weights include {format_memory(others)} of text encoders and VAE, which need not "
            "be on the GPU at the same time as the diffusion model."
        )
    if hardware.gpus > 1:
        yield "ComfyUI keeps a model on one GPU, so only one counts."
    if hardware.gpus and not budget.fits:
        yield (
            "ComfyUI can still run a model that is larger than the GPU. It streams the rest from "
            f"RAM, which is slower. There is {format_memory(hardware.ram_bytes)} of RAM."
        )
    if model.dtypes and model.dtypes[0].name == "F32":
        yield "The weights are counted as stored, in float32. ComfyUI may load them at half that."
