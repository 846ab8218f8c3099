"""A quantized weight that stays packed, moves to a device as it is, and decodes there."""

from __future__ import annotations

import copy
import math
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ...core.scheme import Scheme
from ...core.tensor_info import Shape
from ..registry import Call
from .operands import Operands
from .operation import DEQUANTIZE
from .prepare import Parts, matrices


class PackedWeight:
    """A scheme, a shape and the stored parts, laid out once as the kernels read them.

    `parts` are CPU tensors by role (see `core.scheme`), which have been checked against `shape`.
    They are shared where they are already in order, and never changed.
    """

    def __init__(self, scheme: Scheme, shape: Shape, parts: Parts) -> None:
        self.scheme, self.shape = scheme, tuple(shape)
        self.matrices = tuple(matrices(scheme, shape, parts)) if math.prod(shape) else ()

    @property
    def parts(self) -> dict[str, Tensor]:
        """Every tensor that is held. These are for `with_parts`, and are not the stored ones."""
        return {
            f"{name}_{index}": tensor
            for index, matrix in enumerate(self.matrices)
            for name, tensor in matrix.tensors().items()
        }

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in self.parts.values())

    @property
    def device(self) -> torch.device:
        return self.matrices[0].codes.device if self.matrices else torch.device("cpu")

    def with_parts(self, parts: Parts) -> PackedWeight:
        """Return this weight around copies of its `parts`, of the same dtypes and shapes."""

        def rebuilt(index: int, matrix: Operands) -> Operands:
            own: dict[str, Any] = {name: parts[f"{name}_{index}"] for name in matrix.tensors()}
            return replace(matrix, **own)

        other = copy.copy(self)
        other.matrices = tuple(rebuilt(*each) for each in enumerate(self.matrices))
        return other

    def to(self, device: torch.device | str, non_blocking: bool = False) -> PackedWeight:
        parts = self.parts.items()
        return self.with_parts({n: part.to(device, non_blocking=non_blocking) for n, part in parts})

    def decode(self, out: Tensor) -> Tensor:
        """Fill `out`, and return it in the weight's shape.

        It is contiguous float32, bfloat16 or float16 on the parts' device, with as many values as
        the weight.
        """
        if out.numel() != math.prod(self.shape) or not out.is_contiguous():
            raise ValueError(f"A weight of {self.shape} needs a contiguous buffer of its size.")
        left = out.view(-1)
        for matrix in self.matrices:
            count = matrix.rows * matrix.columns
            if count > len(left):  # the last "flat" group is short
                whole, rest = divmod(len(left), matrix.columns)
                last = _decoded(matrix.slice(whole, whole + 1), out.new_empty(matrix.columns))
                left[-rest:] = last[:rest]
                matrix, count = matrix.slice(0, whole), whole * matrix.columns
            if count:
                _decoded(matrix, left[:count])
            left = left[count:]
        return out.view(self.shape)

    def decode_rows(self, indices: Tensor, dtype: torch.dtype) -> Tensor:
        """Return `weight[indices]`, for integers from 0 on the parts' device.

        Only those rows are decoded, unless the weight is a stack or is stored transposed.
        """
        if len(self.matrices) != 1 or self.scheme.transposed:
            whole = torch.empty(self.shape, dtype=dtype, device=indices.device)
            return self.decode(whole)[indices]
        (matrix,), width, shape = self.matrices, math.prod(self.shape[1:]), self.shape[1:]
        if not indices.numel():
            return indices.new_empty((*indices.shape, *shape), dtype=dtype)

        def steps(count: int) -> Tensor:
            return torch.arange(count, device=indices.device)

        # The matrix's rows need not be the weight's: decode those that cover each, and cut it out.
        unit = matrix.rows_per_word * matrix.columns
        starts = steps(self.shape[0]).index_select(0, indices.flatten())[:, None] * width  # checks
        span = -(-(unit - math.gcd(unit, width) + width) // unit) * matrix.rows_per_word
        rows = (starts // unit * matrix.rows_per_word + steps(span)) % matrix.rows
        values = indices.new_empty((len(rows), span * matrix.columns), dtype=dtype)
        _decoded(matrix.take(rows.flatten()), values.view(-1))
        if width % unit:
            values = values.gather(1, starts % unit + steps(width))
        return values.view(*indices.shape, *shape)


def as_matrix(values: Tensor, matrix: Operands) -> Tensor:
    """View a matrix's stretch of the flat plain weight as the [N, K] that kernels write."""
    if matrix.scheme.transposed:
        return values.view(matrix.columns, matrix.rows).T
    return values.view(matrix.rows, matrix.columns)


def decode_matrix(matrix: Operands, out: Tensor) -> None:
    """Write out [N, K] on the best back end."""
    if out.device != matrix.codes.device:
        raise ValueError(f"The weight is on {matrix.codes.device}, its buffer on {out.device}.")
    values = out if matrix.column_scales is None else torch.empty_like(out, dtype=torch.float32)
    DEQUANTIZE.run(Call.like(values, matrix.scheme), matrix, values)
    if matrix.column_scales is not None:
        out.copy_(values.mul_(matrix.column_scales))


def _decoded(matrix: Operands, values: Tensor) -> Tensor:
    decode_matrix(matrix, as_matrix(values, matrix))
    return values
