"""The flags of SGLang with KTransformers, which computes some experts on the processor."""

from __future__ import annotations

import shlex

from ..model.anatomy import Part
from .budget import USABLE_PERCENT, Budget
from .subject import Subject

FP8_CACHE = "--kv-cache-dtype fp8_e4m3"  # vLLM spells it the same


def source_flags(subject: Subject) -> str:
    """Say where the processor's experts come from. Empty if KTransformers cannot read them.

    Without a path it ignores its other flags, and without a method it expects converted weights.
    """
    checkpoint, method = subject.checkpoint, _method(subject)
    if not method or not subject.is_for_transformers:
        return ""
    folder = checkpoint.path if checkpoint.path.is_dir() else checkpoint.path.parent
    path = shlex.quote(str(folder.absolute())) if checkpoint.files else "DOWNLOADED_FOLDER"
    return f"--kt-weight-path {path} --kt-method {method}"


def memory_flags(budget: Budget, gpu_experts: int) -> str:
    import psutil

    flags = [
        f"--kt-cpuinfer {psutil.cpu_count(logical=False) or 1} --kt-threadpool-count 1",
        f"--kt-num-gpu-experts {gpu_experts} --tensor-parallel-size {budget.devices}",
        f"--max-total-tokens {budget.context} --mem-fraction-static {USABLE_PERCENT / 100}",
    ]
    return " ".join(flags + [FP8_CACHE] * (budget.kv_dtype == "fp8"))


def _method(subject: Subject) -> str | None:
    match subject.checkpoint.config.get("quantization_config") or subject.facts.get(
        "quantization_config"
    ):
        case None:
            dtypes = {entry.info.dtype.name for entry in subject.anatomy.of(Part.ROUTED)}
            return "BF16" if dtypes == {"bfloat16"} else None
        case {"quant_method": "fp8", "weight_block_size": [128, 128]}:
            return "FP8"
        case {"config_groups": {"group_0": {"weights": dict(weights)}}}:
            match weights:
                case {"type": "float", "num_bits": 8, "strategy": "channel"}:
                    return "FP8_PERCHANNEL"
                case {"type": "int", "num_bits": 4, "group_size": 32, "symmetric": True}:
                    return "RAWINT4"
    return None
