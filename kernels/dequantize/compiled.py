"""An optional back end: `compiled.c`, built into the user's cache folder when it is first used."""

from __future__ import annotations

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from ctypes import CDLL, Structure, byref, c_int32, c_int64, c_void_p
from functools import cache, partial
from pathlib import Path

import torch
from torch import Tensor

from ...core.ggml import GGUF_TYPES, SHARED_CODE_TYPES, Fields
from ...core.scheme import AWQ_ORDER
from ...core.user_folder import user_folder
from ..devices import CPU
from ..registry import Call
from .blocks import layout, numbers_of, tables, widths
from .operands import Operands

SOURCE = Path(__file__).with_suffix(".c")
FLAGS = ("-O2", "-shared", "-fPIC", "-mavx2", "-mf16c", "-mfma", "-ffp-contract=off")
BUILD_SECONDS = 120
STEP = 16  # the loops write this many values at once
WINDOW_BYTES = 16
THREAD_VALUES = 1 << 20  # fewer are done before a thread has started
PIECE_VALUES = 1 << 24  # bounds the float32 scales of rows
# These follow the enums of compiled.c.
DTYPES = (torch.float32, torch.bfloat16, torch.float16)
ONE_FIELD, TWO_FIELDS, HIGH_BIT_STRING, TABLE_OF_16, SHARED_CODES = range(5)
PACKINGS = {"stream": 0, "columns": 0, "words": 0, "high_first": 1, "awq": 2}
NIBBLE_OF_ROW = torch.tensor(AWQ_ORDER, dtype=torch.int32)


class _Block(Structure):
    _fields_ = (("tables", c_void_p * 5), ("numbers", c_int32 * 20))


class _Rows(Structure):
    _fields_ = (("tensors", c_void_p * 8), ("sizes", c_int64 * 5))


@cache
def can_build() -> bool:
    """Only on Linux: GCC for Windows does not align the stack for AVX."""
    has_avx2 = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    is_wanted = not os.environ.get("WEIGHTSMITH_NO_COMPILER")
    return is_wanted and sys.platform == "linux" and has_avx2 and shutil.which("cc") is not None


def supports(call: Call) -> bool:
    if (scheme := call.scheme) is None or call.dtype not in DTYPES:
        return False
    is_plain = not (scheme.rotation or scheme.transposed) and scheme.multiplier == 1
    is_in_steps = not any(size % STEP for size in (scheme.group[1], *call.shape[-1:]))
    is_nibbles = scheme.bits == 4 and scheme.packing in PACKINGS
    return is_plain and is_in_steps and (is_nibbles or scheme.packing == "ggml")


def decode(operands: Operands, out: Tensor) -> None:
    """Write the matrix into contiguous out [N, K]."""
    library, dtype = _library(), DTYPES.index(out.dtype)
    if isinstance(library, Exception):
        raise RuntimeError(f"it could not be built: {library}")
    if out.shape != (operands.rows, operands.columns) or operands.group_size % STEP:
        raise ValueError("the buffer or the groups do not fit")
    if name := operands.scheme.block_type:
        addresses = c_void_p(_address(operands.codes)), c_void_p(_address(out))
        work = partial(library.decode_blocks, byref(_describe(name)), *addresses, dtype)
        _in_threads(work, out.numel() // GGUF_TYPES[name].values, out)
        return
    for piece, target in operands.pieces(out, PIECE_VALUES):
        scales, zeros, offsets = piece.group_numbers()
        floats = piece.values, scales, zeros, offsets, piece.row_scales
        tensors = map(_address, (piece.codes, *floats, piece.group_index, NIBBLE_OF_ROW))
        sizes = piece.columns, piece.codes.shape[1], piece.group_size, scales.shape[1]
        rows = _Rows(tuple(tensors), (PACKINGS[piece.scheme.packing], *sizes))
        work = partial(library.decode_rows, byref(rows), c_void_p(_address(target)), dtype)
        _in_threads(work, piece.rows, target)


def _address(tensor: Tensor | None) -> int | None:
    if tensor is not None and not tensor.is_contiguous():
        raise ValueError("a tensor is not contiguous")
    return None if tensor is None else tensor.data_ptr()


@cache
def _describe(name: str) -> _Block:
    block = GGUF_TYPES[name]
    if name in SHARED_CODE_TYPES:
        kind = SHARED_CODES
    elif block.table:
        kind = TABLE_OF_16
    elif len(block.fields) == 1:
        kind = ONE_FIELD
    else:
        kind = HIGH_BIT_STRING if block.runs[1].run == 1 else TWO_FIELDS
    flip = 0x80 if block.number == "signed" else 0  # which makes int8 unsigned, with that bias
    sizes = block.values, block.nbytes, block.group, block.values // block.group, block.step
    sorts = numbers_of(block).values()
    windows = (_window(fields, count, block.nbytes) for fields, count in sorts)
    numbers = *(widths(fields) for fields, _ in sorts), *windows
    addresses = map(_address, (layout(name, CPU), *tables(name, CPU)))  # cached, so they stay
    return _Block(tuple(addresses), (*numbers, kind, *sizes, flip, block.bias + flip))


def _window(fields: Fields, count: int, nbytes: int) -> int:
    """Find 16 bytes of a block that hold all these numbers, no piece in two bytes, or return -1."""
    pieces = [(start, start + field.bits - 1) for field in fields for start in field.starts(count)]
    first = min([nbytes - WINDOW_BYTES, *(start // 8 for start, _ in pieces)])
    return first if all(a // 8 == b // 8 < first + WINDOW_BYTES for a, b in pieces) else -1


def _in_threads(work: Callable[[c_int64, c_int64], object], count: int, out: Tensor) -> None:
    """Share out `count` rows or blocks. ctypes lets go of the GIL."""
    threads = max(1, min(torch.get_num_threads(), out.numel() // THREAD_VALUES))
    ends = [c_int64(count * index // threads) for index in range(threads + 1)]
    with ThreadPoolExecutor(threads) as pool:
        others = pool.map(work, ends[1:-1], ends[2:])
        work(ends[0], ends[1])
        list(others)


@cache
def _library() -> CDLL | Exception:
    """Return the library, or why there is none, so that a failed build is not tried again."""
    digest = hashlib.sha256(SOURCE.read_bytes() + repr(FLAGS).encode()).hexdigest()
    path = user_folder() / "kernels" / f"dequantize-{digest[:16]}.so"
    try:
        if not path.exists():
            _build(path)
        return CDLL(str(path))
    except (OSError, subprocess.SubprocessError) as error:
        return error


def _build(path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        built = Path(folder, path.name)
        command = ["cc", *FLAGS, str(SOURCE), "-o", str(built)]
        subprocess.run(command, check=True, capture_output=True, timeout=BUILD_SECONDS)
        built.replace(path)  # whole or not at all, and two processes may both build it
