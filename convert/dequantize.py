"""A quantized checkpoint as a lazy view of plain weights."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..core.errors import SchemeError
from ..core.scheme import Scheme
from ..core.sizes import DEFAULT_MEMORY_BYTES
from ..core.tensor_info import Shape, TensorInfo
from ..core.text import counted, examples, quoted
from ..formats.dialects.detection import Quantization, detect
from ..formats.dialects.layer import QuantizedWeight, ceil_div
from ..formats.dialects.settings import read_override
from ..formats.targets.plain import output_dtype, plain_view
from ..kernels.dequantize.weights import decode, decode_pieces
from ..kernels.devices import resolve_device
from ..kernels.workspace import Workspace
from ..loaders.checkpoint import Checkpoint
from ..loaders.tensors.lazy import LazyTensor, bytes_of


@dataclass(frozen=True)
class DequantizeReport:
    dtype: str
    schemes: Mapping[str, int]
    """How many weights each dialect and scheme had."""
    passed_through: int
    notes: tuple[str, ...]

    def __str__(self) -> str:
        if not self.schemes:
            return "\n".join(("No weight needed dequantizing.", *self.notes))
        total = counted(sum(self.schemes.values()), "weight")
        lines = [
            f"Dequantized {total} to {self.dtype}; {self.passed_through:,} others are untouched."
        ]
        lines += [f"{count:7,}  {scheme}" for scheme, count in self.schemes.items()]
        return "\n".join((*lines, *self.notes))

    def to_json(self) -> dict[str, object]:
        return {
            "dtype": self.dtype,
            "schemes": dict(self.schemes),
            "passed_through": self.passed_through,
            "notes": list(self.notes),
        }


def dequantize(
    checkpoint: Checkpoint,
    *,
    dtype: torch.dtype | str = "auto",
    device: torch.device | str = "auto",
    config: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    ignore: Iterable[str] = (),
    max_memory: int = DEFAULT_MEMORY_BYTES,
) -> tuple[Checkpoint, DequantizeReport]:
    """Return a view in which each quantized weight is decoded when it is read.

    Decoded weights are `dtype`; "auto" is the model's own. Other tensors are untouched. `config`, a
    JSON file or its content, overrides the quantization config. `ignore` names layers to leave as
    they are, exactly or as "re:" and an expression. `max_memory` bounds the bytes used on `device`.
    Raises SchemeError at once for a scheme that is not supported, or a missing part.
    """
    override = config if isinstance(config, Mapping) else Path(config) if config else {}
    user, unread = read_override(override)
    found = detect(checkpoint, user, ignore)
    name = output_dtype(checkpoint, found, str(dtype).removeprefix("torch."))
    workspace = Workspace.within(resolve_device(device), max_memory)
    view = plain_view(checkpoint, found, name, partial(DecodedTensor, checkpoint, workspace))
    if "model_type" in user:
        view = replace(view, config={**view.config, "model_type": user["model_type"]})
    view = replace(
        view,
        files=(*checkpoint.files, override) if isinstance(override, Path) else checkpoint.files,
        recipe=(*checkpoint.recipe, *{repr(weight.scheme): None for weight in found.weights}),
    )
    schemes = Counter(f"{weight.dialect}: {weight.scheme}" for weight in found.weights)
    return view, DequantizeReport(
        name, dict(schemes.most_common()), len(found.plain), _notes(found, unread)
    )


@dataclass(frozen=True)
class DecodedTensor(LazyTensor):
    """A quantized weight that is decoded when it is read."""

    source: Checkpoint
    workspace: Workspace
    weight: QuantizedWeight
    info: TensorInfo

    def read(self) -> Tensor:
        if self.info.numel == 0:
            return torch.empty(self.info.shape, dtype=getattr(torch, self.info.dtype.name))
        return self._checked(decode(*self._operands()))

    def pieces(self) -> Iterator[memoryview]:
        for piece in decode_pieces(*self._operands()) if self.info.numel else ():
            yield bytes_of(self._checked(piece))

    def _operands(self) -> tuple[Scheme, Shape, dict[str, Tensor], torch.dtype, Workspace]:
        dtype = getattr(torch, self.info.dtype.name)
        return self.weight.scheme, self.weight.shape, self._parts(), dtype, self.workspace

    def entry(self, index: int) -> LazyTensor | None:
        codes = self.weight.parts["codes"]
        if (blocks := self.source.tensors[codes].entry(index)) is None:
            return None
        source, shape = replace(self.source, tensors={codes: blocks}), blocks.info.shape
        weight = replace(self.weight, shape=shape)
        return replace(self, source=source, weight=weight, info=replace(self.info, shape=shape))

    def _parts(self) -> dict[str, Tensor]:
        scheme, stored = self.weight.scheme, self.weight.parts
        if scheme.block_type:
            blocks = self.source.tensors[stored["codes"]].read_bytes()
            return {"codes": torch.frombuffer(blocks, dtype=torch.uint8)}
        parts = {role: self.source[name] for role, name in stored.items()}
        if "group_index" in parts:
            columns = self.weight.shape[-2 if scheme.transposed else -1]
            groups = ceil_div(columns, scheme.group[1] or columns)
            low, high = parts["group_index"].aminmax()
            if low == high == -1:  # compressed-tensors' mark for an order that was never set
                del parts["group_index"]
            elif low < 0 or high >= groups:
                raise self._error(
                    f"has groups {low} to {high} and scales for {groups}.", "Download it again."
                )
        return parts

    def _checked(self, values: Tensor) -> Tensor:
        # A sum is the cheapest pass that shows NaN and infinity, but it can overflow by itself.
        if values.sum().isfinite():
            return values
        ends = torch.stack(values.aminmax())
        if values.dtype == torch.float16 and ends.isinf().any():
            raise self._error("has values beyond float16's range.", "Use bfloat16 or float32.")
        if not ends.isfinite().all():
            raise self._damaged()
        return values

    def _damaged(self) -> SchemeError:
        return self._error(
            "decodes to NaN or infinity, so its scales or codes are damaged.",
            "Download it again, or use another release of the model.",
        )

    def _error(self, problem: str, advice: str) -> SchemeError:
        return SchemeError(self.source.path, f"{quoted(self.weight.name)} {problem}", advice)


def _notes(found: Quantization, unread: list[str]) -> tuple[str, ...]:
    notes = list(found.notes)
    if found.left_quantized:
        notes.append(
            f"Left quantized, with the config or markers for it: {examples(found.left_quantized)}."
        )
    if found.unused_patterns:
        notes.append(f"No layer is named by: {examples(found.unused_patterns, 8)}.")
    if unread:
        notes.append(f"Settings that dequantizing does not use: {examples(unread, 8)}.")
    return tuple(notes)
