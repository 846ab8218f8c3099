"""Which weights to quantize, and in groups of what size."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from ...core.errors import Option, SchemeError
from ...core.scheme import Scheme
from ...core.tensor_info import Shape, TensorInfo
from ...core.text import examples, quoted
from ...loaders.checkpoint import Checkpoint
from ..dialects.gpt_oss import FUSED_EXPERTS
from ..dialects.gptq import CONV1D_MODELS
from ..dialects.settings import module_of, select
from .formats import Format
from .readers import NUMBERED_EXPERT, TOWER, ignore_patterns, loading_warnings

PLAIN_FLOATS = ("float32", "bfloat16", "float16")
NEGLIGIBLE_SHARE = 0.02  # of the weights, which is not worth smaller groups for all the rest
DIFFUSION_MODEL = "model.diffusion_model."

# Layers that few bytes are saved on and much is lost on, or that readers expect to be plain.
_SENSITIVE = {
    "embedding": re.compile(
        r"embed|embd|(^|[._])emb([._]|$)|(^|\.)(wte|wpe|shared|relative_attention_bias)$"
    ),
    "output head": re.compile(r"(^|\.)lm_head(\.|$)|^output$"),
    "router": re.compile(r"(^|\.)(gate|shared_expert_gate|gate\.wg|ffn_gate_inp)$|router"),
    "norm": re.compile(r"norm[^.]*$", re.IGNORECASE),
}
_NOT_LINEAR = ("embedding", "router", "norm", "fused experts")


@dataclass(frozen=True)
class Choice:
    scheme: Scheme
    quantized: tuple[str, ...]
    kept: Mapping[str, str]
    """Why each other matrix stays in full precision."""
    notes: tuple[str, ...]

    @property
    def ignore_patterns(self) -> list[str]:
        return ignore_patterns([*map(module_of, self.kept)], {*map(module_of, self.quantized)})


def choose_layers(
    checkpoint: Checkpoint,
    format: Format,
    group_size: int | None,
    ignore: Iterable[str],
    include: Iterable[str],
) -> Choice:
    """Decide for every matrix of a plain checkpoint. `ignore` beats `include`."""
    matrices = {
        name: info for name in checkpoint if _is_matrix(name, info := checkpoint.info(name))
    }
    ignored, unused = select(checkpoint, ignore)
    included, more = select(checkpoint, include)
    if unused + more:
        raise SchemeError(
            checkpoint.path,
            f"no layer is named by {examples(unused + more, 8)}.",
            "Give a name such as "
            f"{quoted(module_of(next(reversed(matrices), 'lm_head.weight')))}, or re:PATTERN.",
        )
    sensitive = _sensitive(checkpoint, matrices)
    kept = {name: why for name, why in sensitive.items() if name not in included}
    kept |= {name: "ignored" for name in matrices if name in ignored}
    if not format.takes_fused_experts:
        kept |= {name: "fused experts" for name in matrices if name.endswith(FUSED_EXPERTS)}

    chosen = {name: info for name, info in matrices.items() if name not in kept}
    scheme = format.scheme(group_size or _best_group_size(format, chosen))
    ragged = [name for name, info in chosen.items() if not _divides(scheme, info.shape)]
    notes = []
    if format.needs_whole_groups:
        kept |= dict.fromkeys(ragged, f"columns not a multiple of {scheme.group[1]}")
    elif ragged:
        notes.append(
            f"Blocks at the edges are short, which transformers misreads: {examples(ragged)}."
        )
    quantized = tuple(name for name in matrices if name not in kept)
    if not quantized:
        reasons = examples(dict.fromkeys(kept.values()), limit=8) or "no linear layers"
        raise SchemeError(
            checkpoint.path,
            f"there is nothing to quantize ({reasons}).",
            "Try another format or group size.",
            Option("include", "Or name layers with {}."),
        )
    risky = [name for name in quantized if sensitive.get(name) in _NOT_LINEAR]
    if risky and format.method:
        notes.append(f"transformers may load only linear layers quantized, not {examples(risky)}.")
    notes += loading_warnings(checkpoint.config, format.method, quantized, kept)
    return Choice(scheme, quantized, kept, tuple(notes))


def _sensitive(checkpoint: Checkpoint, matrices: Collection[str]) -> dict[str, str]:
    """Say, for each matrix that stays in full precision by default, what it is."""
    is_all_in_one = any(name.startswith(DIFFUSION_MODEL) for name in checkpoint)
    is_gpt2 = checkpoint.config.get("model_type") in CONV1D_MODELS
    has_towers = not all(map(TOWER.search, matrices))  # and is not itself one
    reasons = {}
    for name in matrices:
        if kinds := [k for k, pattern in _SENSITIVE.items() if pattern.search(module_of(name))]:
            reasons[name] = kinds[0]
        elif name.endswith(FUSED_EXPERTS):  # whose axes lie one way or the other, by model
            reasons[name] = "fused experts"
        elif has_towers and TOWER.search(name):
            reasons[name] = "vision or audio tower"
        elif is_all_in_one and not name.startswith(DIFFUSION_MODEL):
            reasons[name] = "outside the diffusion model"
        elif is_gpt2:
            reasons[name] = "Conv1D, which readers do not take quantized"
    return reasons


def _best_group_size(format: Format, weights: Mapping[str, TensorInfo]) -> int:
    """Return the largest of the format's sizes that fits every expert and nearly all the rest."""
    negligible = NEGLIGIBLE_SHARE * sum(info.numel for info in weights.values())

    def loss(size: int) -> tuple[bool, float]:
        scheme = format.scheme(size)
        misfits = [name for name, info in weights.items() if not _divides(scheme, info.shape)]
        values = sum(weights[name].numel for name in misfits)
        is_small = format.needs_whole_groups and values <= negligible
        return any(map(NUMBERED_EXPERT.match, misfits)), 0 if is_small else values

    return min(format.group_sizes, key=loss, default=0)


def _divides(scheme: Scheme, shape: Shape) -> bool:
    return not any(
        size and side % size for side, size in zip(shape[-2:], scheme.group, strict=True)
    )


def _is_matrix(name: str, info: TensorInfo) -> bool:
    is_linear = len(info.shape) == 2 and name.endswith(".weight")
    is_fused = len(info.shape) == 3 and name.endswith(FUSED_EXPERTS)
    return (is_linear or is_fused) and info.dtype.name in PLAIN_FLOATS and info.numel > 0
