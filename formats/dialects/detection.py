"""Find every quantized weight of a checkpoint, from its names, markers and configs. No torch."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ...core.errors import SchemeError
from ...core.text import counted, quoted
from ...loaders.checkpoint import Checkpoint
from . import (
    awq,
    bitsandbytes,
    comfy,
    compressed_tensors,
    fp8,
    gguf,
    gpt_oss,
    gptq,
    leftovers,
    modelopt,
    unmarked,
)
from .layer import INFERRED, QuantizedWeight, unsupported
from .settings import Settings, as_patterns, select, settings_of, users_settings

Dialect = Callable[[Checkpoint, Settings], Iterator[QuantizedWeight]]

# These know their tensors by names and markers, whatever the config says.
SELF_DESCRIBING: tuple[Dialect, ...] = (gguf.find, bitsandbytes.find, gpt_oss.find, comfy.find)
BY_METHOD: dict[str, tuple[Dialect, ...]] = {
    "": (unmarked.find,),
    "awq": (awq.find,),
    "bitsandbytes": (),
    "compressed-tensors": (compressed_tensors.find,),
    "fbgemm-fp8": (fp8.find,),
    "fp8": (fp8.find,),
    "gptq": (gptq.find,),
    "modelopt": (modelopt.find,),
    "mxfp4": (),
}

# Where a layer has one of these, a dialect reads a small tensor of it, and not only the header.
_READ_PER_LAYER = (".weight_shape", ".qzeros", f".{comfy.MARKER}", ".absmax", ".weight_format")


@dataclass(frozen=True)
class Quantization:
    """How a checkpoint is quantized."""

    settings: Settings
    weights: tuple[QuantizedWeight, ...]
    plain: tuple[str, ...]
    """The tensors that belong to no weight above, and are to be kept."""
    left_quantized: tuple[str, ...]
    """Those among them that are codes or scales of a layer that the user left alone."""
    unused_patterns: tuple[str, ...]

    @property
    def dialects(self) -> set[str]:
        return {weight.dialect for weight in self.weights}

    @property
    def notes(self) -> tuple[str, ...]:
        """Sentences on what the checkpoint does not state, and was inferred."""
        inferred = [str(each.scheme) for each in self.weights if each.dialect == INFERRED]
        note = (
            f"No config or marker gives the format of {counted(len(inferred), 'weight')}. From the "
            f"names and shapes of the scales, it is {', '.join(dict.fromkeys(inferred))}."
        )
        return (note,) if inferred else ()


def is_told_by_headers(checkpoint: Checkpoint) -> bool:
    """Tell whether `detect` reads no tensor."""
    return not any(name.endswith(_READ_PER_LAYER) for name in checkpoint)


def detect(
    checkpoint: Checkpoint, config: Mapping[str, Any] | None = None, ignore: Iterable[str] = ()
) -> Quantization:
    """Account for every tensor, or raise SchemeError.

    `config` overrides the checkpoint's quantization config. The layers that it ignores, and those
    in `ignore`, are not looked at.
    """
    user, ignore = users_settings(config or {}), as_patterns(ignore)
    settings = settings_of(checkpoint).overridden_by(user)
    if settings.method not in BY_METHOD:
        raise unsupported(checkpoint, f"'{settings.method}'")
    left_alone, unused = select(checkpoint, (*ignore, *user.ignored))
    rest = checkpoint.without(left_alone)
    for name in rest:
        if writer := leftovers.foreign_writer(name):
            raise unsupported(checkpoint, writer, name)

    weights: list[QuantizedWeight] = []
    for find in (*SELF_DESCRIBING, *BY_METHOD[settings.method], leftovers.plain_casts):
        found = list(find(rest, settings))
        rest = rest.without({name for weight in found for name in weight.stored_names})
        weights += found
    leftovers.refuse_unexplained(rest, settings)
    for weight in weights:
        if weight.name in rest:
            problem = f"it holds {quoted(weight.name)} both plain and quantized."
            raise SchemeError(checkpoint.path, problem, "Remove one.")

    left_quantized = [
        n for n in checkpoint if n in left_alone and leftovers.looks_quantized(checkpoint, n)
    ]
    if not left_quantized:
        rest = rest.without(set(leftovers.stray_helpers(rest, weights, settings)))
    return Quantization(
        settings,
        tuple(weights),
        plain=tuple(name for name in checkpoint if name in rest or name in left_alone),
        left_quantized=tuple(left_quantized),
        unused_patterns=tuple(unused),
    )
