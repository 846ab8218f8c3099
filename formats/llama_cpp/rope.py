"""Rotary position settings, in the form that transformers 4 and 5 both read.

Linear and YaRN scaling are keys under `rope.scaling`. Llama 3's is a tensor with a divisor for each
frequency. With `turns` the number of turns that a frequency makes over the original context,

    kept = clamp((turns − low) / (high − low), 0, 1)
    1 / divisor = kept + (1 − kept) / factor
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any

from ...core.text import examples, quoted
from .model import CONVERT_AGAIN, ROPE_FACTORS, USE_THE_ORIGINAL, Model

DEFAULT_THETA = 10_000.0

# The divisors fix only the ratios of the context to low and high, so any context will do.
LLAMA3_CONTEXT = 8192
LLAMA3_BAND = (1.0, 4.0)  # low and high, in all of Meta's models
TOLERANCE = 3e-5  # the converter works in float32, and a factor of 32 magnifies its rounding

YARN_OPTIONS = {
    "rope.scaling.yarn_attn_factor": "attention_factor",
    "rope.scaling.yarn_beta_fast": "beta_fast",
    "rope.scaling.yarn_beta_slow": "beta_slow",
}
NEUTRAL_SETTINGS = {"rope.scaling.attn_factor": 1, "rope.scaling.yarn_ext_factor": 1}
SCALING_KEYS = {
    "rope.scaling.type",
    "rope.scaling.factor",
    "rope.scaling.original_context_length",
    "rope.scaling.finetuned",
    "rope.scaling.yarn_truncate",
    *YARN_OPTIONS,
    *NEUTRAL_SETTINGS,
}


def rope_config(model: Model, head_dim: int) -> dict[str, Any]:
    """Return `rope_theta` and `rope_scaling`."""
    model.expect("rope.dimension_count", head_dim)
    theta = model.number("rope.freq_base", DEFAULT_THETA)
    scaling = _scaling_from_keys(model)
    if ROPE_FACTORS in model.checkpoint:
        if scaling:
            raise model.error(
                f"scales its positions both by {ROPE_FACTORS} and by keys, which a config cannot "
                "express.",
                USE_THE_ORIGINAL,
            )
        scaling = _scaling_from_divisors(model, theta, head_dim)
    return {"rope_theta": theta, "rope_scaling": scaling}


def _scaling_from_keys(model: Model) -> dict[str, Any] | None:
    keys = [key for key in model.settings.values if key.startswith("rope.scaling.")]
    if unknown := [key for key in keys if key not in SCALING_KEYS]:
        raise model.error(f"has the unknown settings {examples(unknown)}.", USE_THE_ORIGINAL)
    for key, neutral in NEUTRAL_SETTINGS.items():
        model.expect(key, neutral)
    kind = model.settings.get("rope.scaling.type", default="linear")
    if kind == "none":
        return None
    factor = model.number("rope.scaling.factor", model.settings.get("rope.scale_linear") or 1)
    if kind == "linear":
        return _linear(factor)
    if kind == "yarn":
        return _yarn(model, factor)
    raise model.error(
        f"has rope scaling of type {quoted(str(kind))}; linear, yarn and llama3 are supported.",
        USE_THE_ORIGINAL,
    )


def _linear(factor: float) -> dict[str, Any] | None:
    return None if factor == 1 else {"rope_type": "linear", "factor": factor}


def _yarn(model: Model, factor: float) -> dict[str, Any]:
    context = model.count("rope.scaling.original_context_length", model.count("context_length"))
    scaling = {"rope_type": "yarn", "factor": factor, "original_max_position_embeddings": context}
    scaling |= {
        name: model.number(key) for key, name in YARN_OPTIONS.items() if model.settings.get(key)
    }
    if model.settings.get("rope.scaling.yarn_truncate") is False:
        scaling["truncate"] = False
    return scaling


def _scaling_from_divisors(model: Model, theta: float, head_dim: int) -> dict[str, Any] | None:
    import torch

    info = model.checkpoint.info(ROPE_FACTORS)
    if info.shape != (head_dim / 2,) or not info.dtype.is_float:
        raise model.error(
            f"has {ROPE_FACTORS} as {info.dtype} {list(info.shape)}, but needs {head_dim // 2} "
            "floats.",
            CONVERT_AGAIN,
        )
    tensor = model.checkpoint[ROPE_FACTORS]
    divisors, tolerance = tensor.tolist(), max(TOLERANCE, torch.finfo(tensor.dtype).eps)
    factor = divisors[-1]
    if theta > 1 and all(0 < divisor < math.inf for divisor in divisors):
        if len(set(divisors)) == 1:
            return _linear(factor)
        turns = [LLAMA3_CONTEXT / math.tau / theta ** (i / head_dim) for i in range(0, head_dim, 2)]
        for low, high in _likely_bands(turns, divisors):
            ours = (_llama3_divisor(turn, low, high, factor) for turn in turns)
            if all(abs(a / b - 1) <= tolerance for a, b in zip(ours, divisors, strict=True)):
                return {
                    "rope_type": "llama3",
                    "factor": factor,
                    "low_freq_factor": low,
                    "high_freq_factor": high,
                    "original_max_position_embeddings": LLAMA3_CONTEXT,
                }
    raise model.error(
        f"has a {ROPE_FACTORS} that is not Llama 3's scaling, and a config cannot hold any other.",
        USE_THE_ORIGINAL,
    )


def _likely_bands(
    turns: Sequence[float], divisors: Sequence[float]
) -> Iterator[tuple[float, float]]:
    """Yield Meta's low and high, then those of each line through two ends of the ramp."""
    yield LLAMA3_BAND
    factor = divisors[-1]
    if factor <= 1:
        return
    kept = [(factor / divisor - 1) / (factor - 1) for divisor in divisors]
    start = sum(share > 1 - TOLERANCE for share in kept)
    stop = sum(share > TOLERANCE for share in kept)
    ends = [i for i in (start, stop - 1, start - 1, stop) if 0 <= i < len(kept)]
    for i, j in combinations(ends, 2):
        if kept[i] != kept[j]:
            width = (turns[i] - turns[j]) / (kept[i] - kept[j])
            low = turns[j] - kept[j] * width
            if 0 < low < low + width:
                yield low, low + width


def _llama3_divisor(turns: float, low: float, high: float, factor: float) -> float:
    kept = min(max((turns - low) / (high - low), 0), 1)
    return 1 / (kept + (1 - kept) / factor)
