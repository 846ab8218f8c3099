"""A plain matrix to its stored parts, piece by piece: the mirror of `PackedWeight.decode`."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from ...core.ggml import GGUF_TYPES
from ...core.scheme import MXFP8, NVFP4, WHOLE, Scheme
from ...core.tensor_info import Shape
from ..registry import Call, Need, Operation
from ..workspace import Workspace
from .blocks import encode_blocks
from .microscaling import encode_mxfp8, encode_nvfp4, nvfp4_factor
from .rounding import Piece, round_groups
from .search import TRIALS

GGUF_ENCODED = tuple(TRIALS)
"""The names for `Scheme.of_blocks` that can be written."""
CACHED_VALUES = 1 << 17  # for each thread: a search passes over them a hundred times
SEARCH_SHARE = 4  # a search holds up to this many times the workspace's bytes for each value


class CannotEncodeError(ValueError):
    """The weight's values do not fit the scheme. The text completes "the weight holds"."""


@dataclass(frozen=True)
class Encoded:
    parts: dict[str, Tensor]
    """On the CPU, by role, for `PackedWeight(scheme, padded_shape(scheme, shape), parts)`."""
    squared_error: float
    squared_norm: float


def encode_rows(x: Tensor, scheme: Scheme, scale_dtype: torch.dtype, peak: float) -> Piece:
    """Encode whole groups of float32 rows, from a matrix whose largest magnitude is `peak`."""
    if scheme.block_type:
        return encode_blocks(x, GGUF_TYPES[scheme.block_type])
    if scheme == NVFP4:
        return encode_nvfp4(x, nvfp4_factor(peak))
    return encode_mxfp8(x) if scheme == MXFP8 else round_groups(x, scheme, scale_dtype, peak)


FP8 = Need("a device that has FP8", lambda call: call.device.type != "mps")
QUANTIZE = Operation("quantize", encode_rows, needs=(FP8,))


def padded_shape(scheme: Scheme, shape: Shape) -> Shape:
    """Return the [N, K] that is stored. ComfyUI pads both sides to whole groups, with zeros."""
    multiple = scheme.group[1] if scheme.scale_layout == "swizzled" else 1
    return tuple(side + -side % multiple for side in shape)


@torch.no_grad()
def encode(
    weight: Tensor, scheme: Scheme, workspace: Workspace, scale_dtype: torch.dtype = torch.float32
) -> Encoded:
    """Encode a float matrix [N, K] that is not empty, or raise `CannotEncodeError`.

    GGUF's blocks   codes uint8 [N, bytes of a row]; K is a multiple of the block
    INT8_ROWS       codes int8 [N, K]; scales [N, 1]
    MXFP8           codes E4M3 [N, K], padded; scales uint8, swizzled
    NVFP4           codes uint8 [N, K/2], padded; scales E4M3, swizzled; factor float32 []
    other E4M3      codes E4M3 [N, K]; scales [N / group rows, K / group columns]
    unsigned        codes of 4 or 8 bits as int32 [N, K·bits/32]; scales as above

    Scales whose type the scheme leaves open are in `scale_dtype`.
    """
    _check(scheme, weight.shape[1])
    peak = torch.stack(weight.aminmax()).abs().max().item()
    if not math.isfinite(peak):
        raise CannotEncodeError("infinity or NaN")
    block = GGUF_TYPES.get(scheme.block_type)
    matrix = weight.reshape(-1, block.values) if block else weight
    encoded = _in_pieces(matrix, scheme, workspace, scale_dtype, peak)
    if not math.isfinite(encoded.squared_error):  # it is measured against the scales as stored
        raise CannotEncodeError(f"values up to {peak:.3g}, too large for the scales of {scheme}")
    parts = encoded.parts
    if block:
        parts["codes"] = parts["codes"].view(len(weight), -1)
    elif scheme.scale_layout == "swizzled":
        parts["scales"] = _swizzled(parts["scales"])
    elif scheme.group == (WHOLE, WHOLE):
        parts["scales"] = parts["scales"][:1]
    if scheme == NVFP4:
        parts["factor"] = torch.tensor(nvfp4_factor(peak), dtype=torch.float32)
    return encoded


def _check(scheme: Scheme, columns: int) -> None:
    rounded = [Scheme(number, 8, group=scheme.group) for number in ("e4m3", "signed")]
    rounded += [Scheme("unsigned", n, group=scheme.group, bias=1 << n - 1) for n in (4, 8)]
    if scheme not in (*rounded, MXFP8, NVFP4) and scheme.block_type not in GGUF_ENCODED:
        raise ValueError(f"There is no encoder for {scheme}.")
    if (block := GGUF_TYPES.get(scheme.block_type)) and columns % block.values:
        raise ValueError(f"Rows of {columns} do not split into {scheme} blocks of {block.values}.")


def _in_pieces(
    matrix: Tensor, scheme: Scheme, workspace: Workspace, scale_dtype: torch.dtype, peak: float
) -> Encoded:
    (rows, columns), multiple = matrix.shape, scheme.group[0] or 1
    stored_rows = padded_shape(scheme, matrix.shape)[0]
    unit = max(peak, torch.finfo(torch.float32).tiny)  # squares of values / unit cannot overflow
    parts: dict[str, Tensor] = {}
    sums: list[list[float]] = []

    def store(role: str, part: Tensor, start: int, rows_each: int) -> None:
        if role not in parts:
            parts[role] = torch.empty(-(-stored_rows // rows_each), part.shape[1], dtype=part.dtype)
            parts[role][-(-rows // rows_each) :].view(torch.uint8).zero_()
        parts[role][start // rows_each :][: len(part)] = part

    def encode_from(start: int, x: Tensor) -> list[float]:
        piece = QUANTIZE.run(Call.like(x, scheme), x, scheme, scale_dtype, peak)
        store("codes", piece.codes, start, 1)
        if piece.scales is not None:
            store("scales", piece.scales, start, multiple)
        squares = piece.residuals.div_(unit).square_().sum(), (x / unit).square_().sum()
        return torch.stack(squares).tolist()

    def work(span: slice, device: torch.device) -> None:
        values = workspace.piece_values // (SEARCH_SHARE if scheme.block_type else 1)
        if device.type == "cpu":
            values = min(values, CACHED_VALUES * torch.get_num_threads())
        step = Workspace(device, values).piece_rows(columns, multiple)
        pieces = enumerate(matrix[span].split(step))
        done = [encode_from(span.start + i * step, x.to(device).float()) for i, x in pieces]
        sums.extend(done)  # only now, since a span that runs out of memory is done again

    workspace.run_by_rows(QUANTIZE, work, matrix.shape, multiple)
    error, norm = (math.fsum(each) * unit * unit for each in zip(*sums, strict=True))
    return Encoded(parts, error, norm)


def _swizzled(scales: Tensor) -> Tensor:
    """Store each tile of 128 rows and 4 groups as [32, 4, 4]: row % 32, row // 32, group."""
    padded = F.pad(scales.view(torch.uint8), (0, -scales.shape[1] % 4, 0, -len(scales) % 128))
    tiles = padded.view(len(padded) // 128, 4, 32, -1, 4).permute(0, 3, 2, 1, 4)
    return tiles.reshape(padded.shape).view(scales.dtype)
