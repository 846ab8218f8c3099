"""Tiny quantized checkpoints in memory, packed with Python's own integers."""

import json
from pathlib import Path

import torch

from weightsmith.convert.dequantize import dequantize
from weightsmith.core.dtypes import DTYPES
from weightsmith.core.tensor_info import TensorInfo
from weightsmith.loaders.checkpoint import Checkpoint
from weightsmith.loaders.tensors.lazy import Derived

E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6])


def lazy(tensor):
    dtype = DTYPES[str(tensor.dtype).removeprefix("torch.")]
    return Derived(TensorInfo(dtype, tuple(tensor.shape)), tensor.clone)


def checkpoint(tensors, quantization=None, *, metadata=None, **config):
    if quantization:
        config["quantization_config"] = quantization
    stored = {name: lazy(tensor) for name, tensor in tensors.items()}
    return Checkpoint(Path("model"), "safetensors", stored, (), metadata or {}, config)


def module(name="layer", /, **tensors):
    return {f"{name}.{leaf}": tensor for leaf, tensor in tensors.items()}


def marker(**content):
    return torch.tensor(list(json.dumps(content).encode()), dtype=torch.uint8)


def fp8(*shape):
    return torch.randn(shape).to(torch.float8_e4m3fn)


def packed(codes, bits, dtype=torch.uint8):
    """Write each row of codes [..., K] as one little-endian string of bits, in words of `dtype`."""
    nbytes = -(-codes.shape[-1] * bits // (8 * dtype.itemsize)) * dtype.itemsize
    rows = codes.reshape(-1, codes.shape[-1]).tolist()
    strings = (sum(code << bits * k for k, code in enumerate(row)) for row in rows)
    data = [list(string.to_bytes(nbytes, "little")) for string in strings]
    return torch.tensor(data, dtype=torch.uint8).view(dtype).view(*codes.shape[:-1], -1)


def decoded(source, **options):
    return dict(dequantize(source, dtype="float32", device="cpu", **options)[0])


def assert_decodes(source, expected, name="layer.weight", **options):
    """Check that only the plain weight comes out."""
    torch.testing.assert_close(decoded(source, **options), {name: expected}, rtol=0, atol=0)
