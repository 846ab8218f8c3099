"""Decode a packed weight for a file: onto the CPU, by way of a device that may be too small."""

from __future__ import annotations

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from ...core.scheme import Scheme
from ...core.tensor_info import Shape
from ..buffers import empty
from ..workspace import Workspace
from .operands import ROW_MULTIPLE, Operands
from .operation import DEQUANTIZE
from .packed import PackedWeight, as_matrix, decode_matrix
from .prepare import Parts


def decode(
    scheme: Scheme, shape: Shape, parts: Parts, dtype: torch.dtype, workspace: Workspace
) -> Tensor:
    """Return the plain weight, on the CPU."""
    count = math.prod(shape)
    padding = -count % scheme.group[1] if scheme.scale_layout == "flat" else 0
    out, done = empty((count + padding,), dtype), 0
    for matrix in PackedWeight(scheme, shape, parts).matrices:
        done += len(_decode_matrix(matrix, out[done:], workspace))
    return out[:count].view(shape)


def decode_pieces(
    scheme: Scheme, shape: Shape, parts: Parts, dtype: torch.dtype, workspace: Workspace
) -> Iterator[Tensor]:
    """Yield the plain weight's values in order, in one buffer that each piece overwrites."""
    left, buffer = math.prod(shape), empty((0,), dtype)
    for matrix in PackedWeight(scheme, shape, parts).matrices:
        step = (
            matrix.rows if scheme.transposed else workspace.piece_rows(matrix.columns, ROW_MULTIPLE)
        )
        for start in range(0, matrix.rows, step):
            piece = matrix.slice(start, start + step)
            if len(buffer) < piece.rows * piece.columns:
                buffer = empty((piece.rows * piece.columns,), dtype)
            values = _decode_matrix(piece, buffer, workspace)[:left]
            left -= len(values)
            yield values


def _decode_matrix(matrix: Operands, buffer: Tensor, workspace: Workspace) -> Tensor:
    """Fill the start of a flat CPU buffer, and return the part that was filled."""
    filled = buffer[: matrix.rows * matrix.columns]
    out = as_matrix(filled, matrix)

    def work(span: slice, device: torch.device) -> None:
        piece, target = matrix.slice(span.start, span.stop).to(device), out[span]
        values = target if device.type == "cpu" else target.new_empty(target.shape, device=device)
        decode_matrix(piece, values)
        if values is not target:
            target.copy_(values)

    workspace.run_by_rows(DEQUANTIZE, work, out.shape, ROW_MULTIPLE)
    return filled
