"""Which weights to quantize, and in groups of what size."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass

from ...core.errors import Option, SchemeError
from ...core.scheme import Scheme
from ...core.tensor_info import Shape, TensorInfo
from ...core.text import examples, format_bytes, quoted
from ...loaders.checkpoint import Checkpoint
from ..dialects.gpt_oss import FUSED_EXPERTS
from ..dialects.settings import module_of, select
from ..kinds import kind_of
from .comfy import HostCheck, misloaded
from .formats import Comfy, Format
from .readers import (
    DIFFUSION_KINDS,
    NUMBERED_EXPERT,
    check_kind,
    ignore_patterns,
    loading_warnings,
)
from .sensitive import MODULATION, in_diffusion_model, in_other_model

PLAIN_FLOATS = ("float32", "bfloat16", "float16")
NEGLIGIBLE_SHARE = 0.02  # of the weights, which is not worth smaller groups for all the rest
DIFFUSION_MODEL = "model.diffusion_model."

_NOT_LINEAR = ("embedding", "router", "norm", "fused experts")


@dataclass(frozen=True)
class Choice:
    scheme: Scheme
    quantized: tuple[str, ...]
    kept: Mapping[str, str]
    """Why each other matrix stays in full precision: `MODULATION`, `OUTER` or another phrase."""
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
    host_check: HostCheck | None = None,
) -> Choice:
    """Decide for every matrix of a plain checkpoint, or refuse one that does not suit the format.

    `ignore` beats `include`, and so does a reader that would misload the layer.
    """
    kind = kind_of(checkpoint.shapes)
    warnings = check_kind(checkpoint, kind, format)
    matrices = {
        name: info for name in checkpoint if _is_matrix(name, info := checkpoint.info(name))
    }
    is_diffusion = kind in DIFFUSION_KINDS and not format.method
    sensitive = (in_diffusion_model if is_diffusion else in_other_model)(checkpoint, matrices)
    ignored, included = _named(checkpoint, matrices, sensitive, ignore, include)
    kept = {name: why for name, why in sensitive.items() if name not in included}
    kept |= {name: "ignored" for name in matrices if name in ignored}
    if not format.takes_fused_experts:
        kept |= {name: "fused experts" for name in matrices if name.endswith(FUSED_EXPERTS)}

    chosen = {name: info for name, info in matrices.items() if name not in kept}
    scheme = format.scheme(group_size or _best_group_size(format, chosen))
    ragged = [name for name, info in chosen.items() if not _divides(scheme, info.shape)]
    notes = []
    if scheme.scale_layout == "swizzled":  # it would be padded, and its true shape lost
        kept |= dict.fromkeys(ragged, f"sides not multiples of {scheme.group[1]}")
    elif format.needs_whole_groups:
        kept |= dict.fromkeys(ragged, f"columns not a multiple of {scheme.group[1]}")
    elif ragged and format.method:
        notes.append(
            f"Blocks at the edges are short, which transformers misreads: {examples(ragged)}."
        )
    if is_diffusion and isinstance(format, Comfy):
        wanted = [name for name in chosen if name not in kept]
        unloadable, remarks = _unloadable(checkpoint, format, wanted, sensitive, host_check)
        kept |= unloadable
        notes += remarks
    notes += _cost_of_modulation(checkpoint, kept)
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
    return Choice(scheme, quantized, kept, (*notes, *warnings))


def _named(
    checkpoint: Checkpoint,
    matrices: Mapping[str, TensorInfo],
    sensitive: Mapping[str, str],
    ignore: Iterable[str],
    include: Iterable[str],
) -> tuple[Collection[str], Collection[str]]:
    """Return the tensors that `ignore` and `include` name. "modulation" includes all of it."""
    entries = list(include)
    modulation = [name for name, why in sensitive.items() if why == MODULATION]
    ignored, unused = select(checkpoint, ignore)
    included, more = select(checkpoint, [entry for entry in entries if entry != MODULATION])
    if unused + more:
        example = module_of(["lm_head.weight", *matrices][-1])
        raise SchemeError(
            checkpoint.path,
            f"no layer is named by {examples(unused + more, 8)}.",
            f"Give a name such as {quoted(example)}, or re:PATTERN.",
        )
    return ignored, {*included, *(modulation if MODULATION in entries else ())}


def _unloadable(
    checkpoint: Checkpoint,
    format: Comfy,
    wanted: Collection[str],
    sensitive: Mapping[str, str],
    host_check: HostCheck | None,
) -> tuple[dict[str, str], list[str]]:
    """Return the wanted layers that ComfyUI would misload, and notes on what was checked."""
    reasons = misloaded(format, wanted, sensitive)
    rest = [name for name in wanted if name not in reasons]
    found = host_check(checkpoint, format, rest) if host_check else None
    reasons |= found or {}
    notes = []
    if overruled := [name for name in reasons if name in sensitive]:
        notes.append(f"Left plain, since ComfyUI would misload them: {examples(overruled)}.")
    unsure = [name for name in rest if sensitive.get(name, MODULATION) != MODULATION]
    if host_check and found is None:
        notes.append("This ComfyUI does not know the model, so the result could not be checked.")
    elif unsure and found is None:
        notes.append(
            f"ComfyUI misloads any of these that is not a linear layer: {examples(unsure)}. "
            "The Quantize node checks this."
        )
    return reasons, notes


def _cost_of_modulation(checkpoint: Checkpoint, kept: Mapping[str, str]) -> Iterator[str]:
    nbytes = sum(checkpoint.info(name).nbytes for name, why in kept.items() if why == MODULATION)
    if nbytes > NEGLIGIBLE_SHARE * checkpoint.nbytes:
        yield (
            f"Modulation stays precise, and takes {format_bytes(nbytes)} "
            f"({nbytes / checkpoint.nbytes:.0%} of the original). "
            f'For a smaller file, include "{MODULATION}".'
        )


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
    group = (scheme.group[1],) * 2 if scheme.scale_layout == "swizzled" else scheme.group
    return not any(size and side % size for side, size in zip(shape[-2:], group, strict=True))


def _is_matrix(name: str, info: TensorInfo) -> bool:
    is_linear = len(info.shape) == 2 and name.endswith(".weight")
    is_fused = len(info.shape) == 3 and name.endswith(FUSED_EXPERTS)
    return (is_linear or is_fused) and info.dtype.name in PLAIN_FLOATS and info.numel > 0
