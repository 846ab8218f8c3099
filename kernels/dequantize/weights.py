"""Decode a whole weight on the best back end, into one tensor or piece by piece."""

from __future__ import annotations

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from ...core.scheme import Scheme
from ...core.tensor_info import Shape
from ..buffers import empty
from ..registry import BackEnd, Call, Need, Operation, on_device
from ..workspace import Workspace
from . import cpu, reference
from .operands import ROW_MULTIPLE, Operands
from .prepare import Parts, matrices


def _decode_with_triton(operands: Operands, out: Tensor) -> None:
    from . import triton_kernel  # Triton is optional, and a failed import is a failed call

    triton_kernel.decode(operands, out)


NVIDIA = Need("an NVIDIA card", lambda call: not torch.version.hip)
DEQUANTIZE = Operation(
    "dequantize",
    reference.decode,
    BackEnd("triton", _decode_with_triton, on_device("cuda"), NVIDIA),
    BackEnd("cpu", cpu.decode, on_device("cpu")),
)


def decode(
    scheme: Scheme, shape: Shape, parts: Parts, dtype: torch.dtype, workspace: Workspace
) -> Tensor:
    """Return the plain weight, on the CPU."""
    count = math.prod(shape)
    padding = -count % scheme.group[1] if scheme.scale_layout == "flat" else 0
    out, done = empty((count + padding,), dtype), 0
    for matrix in matrices(scheme, shape, parts):
        done += len(_decode_matrix(matrix, out[done:], workspace))
    return out[:count].view(shape)


def decode_pieces(
    scheme: Scheme, shape: Shape, parts: Parts, dtype: torch.dtype, workspace: Workspace
) -> Iterator[Tensor]:
    """Yield the plain weight's values in order, in one buffer that each piece overwrites."""
    left, buffer = math.prod(shape), empty((0,), dtype)
    for matrix in matrices(scheme, shape, parts):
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
    scheme, rows, columns = matrix.scheme, matrix.rows, matrix.columns
    filled = buffer[: rows * columns]
    out = filled.view(columns, rows).T if scheme.transposed else filled.view(rows, columns)

    def work(span: slice, device: torch.device) -> None:
        piece, target = matrix.slice(span.start, span.stop).to(device), out[span]
        values = target if device.type == "cpu" else target.new_empty(target.shape, device=device)
        DEQUANTIZE.run(Call.like(values, scheme), piece, values)
        if values is not target:
            target.copy_(values)

    workspace.run_by_rows(DEQUANTIZE, work, out.shape, ROW_MULTIPLE)
    return filled
