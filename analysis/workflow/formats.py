"""What a model would take in the formats that Quantize writes and that ComfyUI's users load."""

from __future__ import annotations

from dataclasses import replace

from ...core.dtypes import DTYPES
from ...core.tensor_info import TensorInfo
from ...formats.targets.formats import FORMATS
from ...formats.targets.gguf import GGUF_FORMATS, TO_SIZE
from ...formats.targets.sensitive import MODULATION
from ...loaders.checkpoint import Checkpoint
from ...loaders.tensors.lazy import Derived
from ..fit.sizes import LEAST_SAVING, quantized_sizes, sizes_with_modulation
from .stages import Smaller


def smaller_formats(plain: Checkpoint, held_bytes: int, *, is_diffusion: bool) -> list[Smaller]:
    """List the formats that save some bytes. Only a diffusion model has GGUF and modulation."""
    names = [name for name, each in FORMATS.items() if not each.method]
    names += [name for name in GGUF_FORMATS if is_diffusion and name != TO_SIZE]
    sizes = quantized_sizes(plain := _in_16_bits(plain), names)
    leaner = sizes_with_modulation(plain, sizes) if is_diffusion else {}
    found = [Smaller(*each) for each in sizes.items()]
    found += [Smaller(*each, MODULATION) for each in leaner.items()]
    return [each for each in found if each.nbytes < held_bytes * (1 - LEAST_SAVING)]


def _in_16_bits(plain: Checkpoint) -> Checkpoint:
    """Describe float32 matrices as a card holds those that stay unquantized."""
    halved = {
        name: Derived(TensorInfo(DTYPES["float16"], tensor.info.shape), tensor.read)
        for name, tensor in plain.tensors.items()
        if tensor.info.dtype.name == "float32" and len(tensor.info.shape) > 1
    }
    return replace(plain, tensors={**plain.tensors, **halved})
