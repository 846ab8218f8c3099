"""Decode a whole weight on the best back end, into one tensor or piece by piece."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import cache

import torch
from torch import Tensor

from ...core.scheme import Scheme
from ...core.tensor_info import Shape
from ..buffers import empty
from ..pieces import Workspace
from ..registry import DEQUANTIZE
from .operands import ROW_MULTIPLE, Operands
from .prepare import Parts, matrices

ROTATION_VALUES = 1 << 19  # on the CPU, so that a piece is rotated while it is still in cache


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

    def work(start: int, stop: int, device: torch.device) -> None:
        piece, target = matrix.slice(start, stop).to(device), out[start:stop]
        if device.type == "cpu" and not scheme.rotation:
            DEQUANTIZE.run(device, scheme, piece, target)
            return
        dtype = torch.float32 if scheme.rotation else out.dtype
        values = torch.empty(target.shape, dtype=dtype, device=device)
        DEQUANTIZE.run(device, scheme, piece, values)
        target.copy_(rotate(values, scheme.rotation) if scheme.rotation else values)

    if scheme.rotation and workspace.device.type == "cpu":
        workspace = Workspace(workspace.device, min(workspace.piece_values, ROTATION_VALUES))
    workspace.run(work, rows, columns, ROW_MULTIPLE)
    return filled


def rotate(x: Tensor, size: int) -> Tensor:
    """Multiply each run of `size` values by ComfyUI's Hadamard matrix, as two Kronecker factors."""
    inner = min(size, 16)
    runs = (x.view(-1, inner) @ _hadamard(inner).to(x.device)).view(-1, size // inner, inner)
    return (_hadamard(size // inner).to(x.device) @ runs if size > inner else runs).view(x.shape)


@cache
def _hadamard(size: int) -> Tensor:
    """The Kronecker power of the 4×4 matrix with −1 on its anti-diagonal, made orthonormal."""
    if size == 1:
        return torch.ones(1, 1)
    return torch.kron(0.5 - torch.eye(4).flip(0), _hadamard(size // 4))
