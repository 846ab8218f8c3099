"""ggml's own quantizer and gguf's own reader."""

import ctypes
import os
from functools import cache
from pathlib import Path

import gguf
import torch

from weightsmith.tests.support import unavailable


@cache
def _quantize_chunk():
    path = Path(os.environ.get("LLAMA_CPP", ""), "lib", "libggml-base.so")
    if not path.exists():
        unavailable("needs ggml: set LLAMA_CPP to the prefix in which llama.cpp is installed")
    function = ctypes.CDLL(path).ggml_quantize_chunk
    address, count = ctypes.c_void_p, ctypes.c_int64
    function.argtypes = ctypes.c_int, address, address, count, count, count, address
    return function


def quantized(weight, name):
    """Turn contiguous float32 [N, K] into uint8 rows, with no importance matrix."""
    kind = gguf.GGMLQuantizationType[name]
    out = torch.empty(gguf.quant_shape_to_byte_shape(weight.shape, kind), dtype=torch.uint8)
    _quantize_chunk()(kind, weight.data_ptr(), out.data_ptr(), 0, *weight.shape, None)
    return out


def decoded(codes, name):
    return torch.from_numpy(gguf.quants.dequantize(codes.numpy(), gguf.GGMLQuantizationType[name]))


def squared_error(codes, weight, name):
    return (decoded(codes, name).double() - weight).square().sum().item()
