"""Count the values of weights that no dialect can decode, from headers and config alone."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from ...core.errors import WeightsmithError
from ...core.text import printable
from ...core.values import as_integer
from ...loaders.checkpoint import Checkpoint
from .bitsandbytes import STATE
from .compressed_tensors import WORD_BITS, weight_arguments
from .leftovers import CACHE_TENSORS, CODE_DTYPES, foreign_writer, looks_quantized
from .settings import Settings, module_of, settings_of

_HELPER = re.compile(
    r"scale|zero|absmax|quant_map|quant_state|g_idx|SCB|comfy_quant|^biases$|^weight_(shape|format)$"
)


class Part(NamedTuple):
    """A stored tensor of a quantized layer."""

    name: str
    values: int | None = 0
    """How many of the plain weight's it holds. None if their width is stated nowhere."""
    scheme: str = ""
    """Empty for scales and markers."""


def undecoded_parts(checkpoint: Checkpoint) -> Iterator[Part]:
    settings = Settings({})
    with suppress(WeightsmithError):
        settings = settings_of(checkpoint)
    codes = {name for name in checkpoint if _is_codes(checkpoint, name, settings)}
    quantized = set(map(module_of, codes))
    foreign = {module_of(name) for name in checkpoint if foreign_writer(name)}
    for name in checkpoint:
        module = module_of(name)
        leaf = name.removeprefix(f"{module}.")
        is_helper = module in foreign or (module in quantized and _HELPER.search(leaf))
        if name in codes:
            yield _counted(checkpoint, name, settings)
        elif (is_helper and leaf != "bias") or leaf in CACHE_TENSORS:
            yield Part(name)


def _is_codes(checkpoint: Checkpoint, name: str, settings: Settings) -> bool:
    dtype = checkpoint.info(name).dtype
    if foreign_writer(name) or _has_four_bit_state(checkpoint, name):
        return True
    if _HELPER.search(name.removeprefix(f"{module_of(name)}.")):
        return False
    is_integer_matrix = dtype.name in CODE_DTYPES and len(checkpoint.info(name).shape) > 1
    return (
        dtype.name.startswith("float8")
        or looks_quantized(checkpoint, name)
        or (is_integer_matrix and bool(settings.values))
    )


def _has_four_bit_state(checkpoint: Checkpoint, name: str) -> bool:
    return any(name + STATE + kind in checkpoint for kind in ("nf4", "fp4"))


def _counted(checkpoint: Checkpoint, name: str, settings: Settings) -> Part:
    info = checkpoint.info(name)
    if info.dtype.block_values > 1:
        return Part(name, info.numel, f"GGUF: {info.dtype}")
    writer = foreign_writer(name) or printable(settings.method) or "unnamed"
    bits = _bits(checkpoint, name, settings)
    if bits is None or info.nbytes * 8 % bits:
        return Part(name, None, f"{writer}: packed in {info.dtype}")
    return Part(name, info.nbytes * 8 // bits, f"{writer}: {bits} bits")


def _bits(checkpoint: Checkpoint, name: str, settings: Settings) -> int | None:
    """Return the bits of one value, for the packings that leave no bit unused."""
    dtype, (module, _, leaf) = checkpoint.info(name).dtype, name.rpartition(".")
    if foreign_writer(name):
        return None
    if dtype.values_per_element > 1 or _has_four_bit_state(checkpoint, name):
        return 4
    if dtype.name.startswith("float8"):
        return 8
    if dtype.name == "uint32" and f"{module}.scales" in checkpoint:  # MLX
        own = settings.get(module)
        return _size((own if isinstance(own, dict) else settings.values).get("bits"))
    if leaf == "qweight" and settings.method in ("gptq", "awq") and not settings.get("dynamic"):
        return _size(settings.get("bits", "w_bit", "wbits"))
    widths = {_size(group.get("num_bits")) for group in weight_arguments(settings)}
    bits = widths.pop() if len(widths) == 1 else None
    if leaf == "weight_packed" and bits and WORD_BITS % bits == 0:
        return bits
    return 8 if leaf == "weight" and dtype.name == "int8" and bits else None


def _size(value: object) -> int | None:
    return max(0, as_integer(value) or 0) or None
