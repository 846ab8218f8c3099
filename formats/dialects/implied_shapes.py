"""compressed-tensors' `weight_shape` from the headers, which spares a read for every layer."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ...core.dtypes import DTYPES
from ...core.tensor_info import Shape, TensorInfo
from ...core.values import as_integer
from ...loaders.checkpoint import Checkpoint
from ...loaders.tensors.lazy import RawTensor
from .compressed_tensors import WORD_BITS, Group, weight_arguments
from .layer import modules_with, widened
from .settings import settings_of


@dataclass(frozen=True)
class _Sizes(RawTensor):
    info: TensorInfo
    values: Shape

    def read_bytes(self) -> memoryview:
        return memoryview(struct.pack(f"<{len(self.values)}q", *self.values))


def with_implied_shapes(checkpoint: Checkpoint) -> Checkpoint:
    groups, tensors = weight_arguments(settings_of(checkpoint)), dict(checkpoint.tensors)
    for module in modules_with(checkpoint, "weight_shape"):
        if shape := _grouped_shape(checkpoint, module, groups):
            info = TensorInfo(DTYPES["int64"], (len(shape),))
            tensors[f"{module}.weight_shape"] = _Sizes(info, shape)
    return replace(checkpoint, tensors=tensors)


def _grouped_shape(checkpoint: Checkpoint, module: str, groups: Sequence[Group]) -> Shape | None:
    """Return the one shape at which whole groups fill the packed words exactly."""
    names = f"{module}.weight_packed", f"{module}.weight_scale"
    if not all(name in checkpoint and checkpoint.info(name).shape for name in names):
        return None
    packed, scales = (checkpoint.info(name).shape for name in names)
    fitting = {
        widened((*packed[:-1], scales[-1]), size)
        for group in groups
        if (size := as_integer(group.get("group_size")))
        and (bits := as_integer(group.get("num_bits")))
        and scales[-1] * size * bits == packed[-1] * WORD_BITS
    }
    return fitting.pop() if len(fitting) == 1 else None
