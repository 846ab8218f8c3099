"""What headers and config alone say about packed weights, without a scheme that decodes them."""

from __future__ import annotations

import re
import struct
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from ...core.dtypes import DTYPES
from ...core.errors import WeightsmithError
from ...core.tensor_info import Shape, TensorInfo
from ...core.text import printable
from ...formats.dialects.layer import MAX_SIZE, modules_with, widened
from ...formats.dialects.leftovers import CODE_DTYPES, FOREIGN_TENSORS, looks_quantized
from ...formats.dialects.settings import Settings, settings_of
from ...loaders.checkpoint import Checkpoint
from ...loaders.tensors.lazy import LazyTensor
from .inventory import Entry

if TYPE_CHECKING:
    from torch import Tensor

WORD_BITS = 32
_HELPER = re.compile(
    r"scale|zero|absmax|quant_map|quant_state|g_idx|SCB|comfy_quant|^biases$|^weight_(shape|format)$"
)
_CACHE_SCALE = re.compile(r"\.([qkv]|kv)_(scale|zero_point)$")
_FOUR_BIT_STATES = (".quant_state.bitsandbytes__nf4", ".quant_state.bitsandbytes__fp4")
_FOREIGN_ENDINGS = tuple(f".{leaf}" for leaf in FOREIGN_TENSORS)


@dataclass(frozen=True)
class _ImpliedShape(LazyTensor):
    """Stands in for a `weight_shape` whose values follow from the headers."""

    info: TensorInfo
    values: Shape

    def read_bytes(self) -> memoryview:
        return memoryview(struct.pack(f"<{len(self.values)}q", *self.values))

    def read(self) -> Tensor:
        raise NotImplementedError("only its bytes are needed")


def with_implied_shapes(checkpoint: Checkpoint) -> Checkpoint:
    """Spare the reading of each compressed-tensors `weight_shape` that the scales give away."""
    groups = _weight_groups(settings_of(checkpoint))
    tensors = dict(checkpoint.tensors)
    for module in modules_with(checkpoint, "weight_shape"):
        if shape := _grouped_shape(checkpoint, module, groups):
            info = TensorInfo(DTYPES["int64"], (len(shape),))
            tensors[f"{module}.weight_shape"] = _ImpliedShape(info, shape)
    return replace(checkpoint, tensors=tensors)


def count_from_headers(checkpoint: Checkpoint, entries: Sequence[Entry]) -> list[Entry]:
    """Count what can be counted. A weight whose width in bits is stated nowhere stays unknown."""
    settings = Settings({})
    with suppress(WeightsmithError):
        settings = settings_of(checkpoint)
    codes = {entry.name for entry in entries if _is_codes(checkpoint, entry, settings)}
    quantized = {_module(name) for name in codes}
    foreign = {_module(name) for name in checkpoint if name.endswith(_FOREIGN_ENDINGS)}

    def counted(entry: Entry) -> Entry:
        module = _module(entry.name)
        leaf = entry.name.removeprefix(f"{module}.")
        if entry.name in codes:
            return _unpacked(checkpoint, entry, settings)
        is_helper = module in foreign or (module in quantized and _HELPER.search(leaf))
        if (is_helper and leaf != "bias") or _CACHE_SCALE.search(entry.name):
            return replace(entry, params=0, shape=None, is_scale=True)
        return entry

    return [counted(entry) for entry in entries]


def _module(name: str) -> str:
    return name.partition(".weight.")[0] if ".weight." in name else name.rpartition(".")[0]


def _is_codes(checkpoint: Checkpoint, entry: Entry, settings: Settings) -> bool:
    name, dtype = entry.name, entry.info.dtype
    if name.endswith(_FOREIGN_ENDINGS) or _has_four_bit_state(checkpoint, name):
        return True
    if _HELPER.search(name.removeprefix(f"{_module(name)}.")):
        return False
    is_integer_matrix = dtype.name in CODE_DTYPES and len(entry.info.shape) > 1
    return (
        dtype.name.startswith("float8")
        or looks_quantized(checkpoint, name)
        or (is_integer_matrix and bool(settings.values))
    )


def _has_four_bit_state(checkpoint: Checkpoint, name: str) -> bool:
    return any(name + state in checkpoint for state in _FOUR_BIT_STATES)


def _unpacked(checkpoint: Checkpoint, entry: Entry, settings: Settings) -> Entry:
    info = entry.info
    if info.dtype.block_values > 1:
        return replace(entry, scheme=f"GGUF: {info.dtype}")
    writer = next(
        (writer for leaf, writer in FOREIGN_TENSORS.items() if entry.name.endswith(f".{leaf}")),
        printable(settings.method) or "unnamed",
    )
    bits = _bits(checkpoint, entry, settings)
    if bits is None or info.nbytes * 8 % bits:
        return replace(entry, params=None, shape=None, scheme=f"{writer}: packed in {info.dtype}")
    params = info.nbytes * 8 // bits
    shape = info.shape if params == info.numel else None
    return replace(entry, params=params, shape=shape, scheme=f"{writer}: {bits} bits")


def _bits(checkpoint: Checkpoint, entry: Entry, settings: Settings) -> int | None:
    """Return the bits of one value, for the packings that leave no bit unused."""
    name, dtype = entry.name, entry.info.dtype
    leaf = name.rpartition(".")[2]
    if name.endswith(_FOREIGN_ENDINGS):
        return None
    if dtype.values_per_element > 1 or _has_four_bit_state(checkpoint, name):
        return 4
    if dtype.name.startswith("float8"):
        return 8
    if dtype.name == "uint32" and f"{entry.module}.scales" in checkpoint:  # MLX
        own = settings.get(entry.module)
        return _size((own if isinstance(own, dict) else settings.values).get("bits"))
    if leaf == "qweight" and settings.method in ("gptq", "awq") and not settings.get("dynamic"):
        return _size(settings.get("bits", "w_bit", "wbits"))
    widths = {_size(group.get("num_bits")) for group in _weight_groups(settings)}
    bits = widths.pop() if len(widths) == 1 else None
    if leaf == "weight_packed" and bits and WORD_BITS % bits == 0:
        return bits
    return 8 if leaf == "weight" and dtype.name == "int8" and bits else None


def _weight_groups(settings: Settings) -> list[Mapping[str, Any]]:
    groups = settings.get("config_groups")
    members = groups.values() if isinstance(groups, dict) else ()
    weights = (group.get("weights") for group in members if isinstance(group, dict))
    return [arguments for arguments in weights if isinstance(arguments, dict)]


def _grouped_shape(
    checkpoint: Checkpoint, module: str, groups: Sequence[Mapping[str, Any]]
) -> Shape | None:
    """Return the one shape at which whole groups fill the packed words exactly."""
    names = f"{module}.weight_packed", f"{module}.weight_scale"
    if not all(name in checkpoint and checkpoint.info(name).shape for name in names):
        return None
    packed, scales = (checkpoint.info(name).shape for name in names)
    fitting = {
        widened((*packed[:-1], scales[-1]), size)
        for group in groups
        if (size := _size(group.get("group_size")))
        and (bits := _size(group.get("num_bits")))
        and scales[-1] * size * bits == packed[-1] * WORD_BITS
    }
    return fitting.pop() if len(fitting) == 1 else None


def _size(value: object) -> int | None:
    return value if type(value) is int and 0 < value <= MAX_SIZE else None
