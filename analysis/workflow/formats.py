"""What a model would take in the formats that Quantize writes and that ComfyUI's users load."""

from __future__ import annotations

from dataclasses import replace

from ...core.dtypes import DTYPES
from ...core.tensor_info import TensorInfo
from ...formats.targets.formats import FORMATS
from ...formats.targets.gguf import GGUF_FORMATS, TO_SIZE
from ...loaders.checkpoint import Checkpoint
from ...loaders.tensors.lazy import Derived
from ..fit.sizes import quantized_sizes

LEAST_SAVING = 0.02  # less is the format that it has already, or one as good as that


def smaller_formats(plain: Checkpoint, held_bytes: int, *, as_gguf: bool) -> dict[str, int]:
    """Return the bytes of tensors in each format that saves some. GGUF is for diffusion models."""
    names = [name for name, each in FORMATS.items() if not each.method]
    names += [name for name in GGUF_FORMATS if as_gguf and name != TO_SIZE]
    sizes = quantized_sizes(_in_16_bits(plain), names)
    return {name: size for name, size in sizes.items() if size < held_bytes * (1 - LEAST_SAVING)}


def _in_16_bits(plain: Checkpoint) -> Checkpoint:
    """Describe float32 matrices as a card holds those that stay unquantized."""
    halved = {
        name: Derived(TensorInfo(DTYPES["float16"], tensor.info.shape), tensor.read)
        for name, tensor in plain.tensors.items()
        if tensor.info.dtype.name == "float32" and len(tensor.info.shape) > 1
    }
    return replace(plain, tensors={**plain.tensors, **halved})
