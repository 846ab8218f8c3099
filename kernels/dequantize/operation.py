"""The back ends that decode a matrix, and what each needs."""

from __future__ import annotations

import torch
from torch import Tensor

from ..registry import BackEnd, Need, Operation, on_device
from . import cpu, reference
from .operands import Operands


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
