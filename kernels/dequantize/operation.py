"""The back ends that decode a matrix, and what each needs."""

from __future__ import annotations

from functools import cache
from importlib.util import find_spec

import torch
from torch import Tensor

from ...core.ggml import SHARED_CODE_TYPES
from ..registry import BackEnd, Call, Need, Operation, on_device
from . import batched, compiled, cpu, reference
from .operands import Operands


def _decode_with_triton(operands: Operands, out: Tensor) -> None:
    from . import triton_kernel  # Triton is optional, and a failed import is a failed call

    triton_kernel.decode(operands, out)


@cache
def _has_triton() -> bool:
    return find_spec("triton") is not None


def _has_own_codes(call: Call) -> bool:
    return call.scheme is None or call.scheme.block_type not in SHARED_CODE_TYPES


DEQUANTIZE = Operation(
    "dequantize",
    reference.decode,
    BackEnd(
        "triton",
        _decode_with_triton,
        on_device("cuda"),
        Need("an NVIDIA card", lambda call: not torch.version.hip),
        Need("Triton", lambda call: _has_triton()),
    ),
    BackEnd(
        "compiled",
        compiled.decode,
        on_device("cpu"),
        Need("Linux, AVX2 and a C compiler", lambda call: compiled.can_build()),
        Need("GGUF or plain 4-bit codes", compiled.supports),
    ),
    BackEnd("cpu", cpu.decode, on_device("cpu"), Need("a code for each value", _has_own_codes)),
    BackEnd("batched", batched.decode),
)
