"""What a model would take in the formats that Quantize writes and that ComfyUI's users load."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from ...core.dtypes import DTYPES
from ...core.errors import SchemeError, WeightsMismatchError
from ...core.tensor_info import TensorInfo
from ...formats.targets.formats import FORMATS
from ...formats.targets.gguf import GGUF_FORMATS, TO_SIZE, with_convolutions
from ...formats.targets.gguf_reader import as_loadable, diffusion_model_in
from ...formats.targets.layer_choice import choose_layers
from ...formats.targets.readers import as_its_reader_names_it
from ...loaders.checkpoint import Checkpoint
from ...loaders.tensors.lazy import Derived
from ..fit.sizes import quantized_sizes

LEAST_SAVING = 0.02  # less is the format that it has already, or one as good as that


def smaller_formats(plain: Checkpoint, held_bytes: int, *, as_gguf: bool) -> dict[str, int]:
    """Return the bytes of tensors in each format that saves some. GGUF is for diffusion models."""
    plain = _in_16_bits(plain)
    sizes = quantized_sizes(plain, [name for name, each in FORMATS.items() if not each.method])
    if as_gguf:
        with suppress(SchemeError, WeightsMismatchError):  # quantize would refuse
            sizes |= _gguf_sizes(plain)
    return {name: size for name, size in sizes.items() if size < held_bytes * (1 - LEAST_SAVING)}


def _in_16_bits(plain: Checkpoint) -> Checkpoint:
    """Describe float32 matrices as a card holds those that stay unquantized."""
    halved = {
        name: Derived(TensorInfo(DTYPES["float16"], tensor.info.shape), tensor.read)
        for name, tensor in plain.tensors.items()
        if tensor.info.dtype.name == "float32" and len(tensor.info.shape) > 1
    }
    return replace(plain, tensors={**plain.tensors, **halved})


def _gguf_sizes(plain: Checkpoint) -> Iterator[tuple[str, int]]:
    """All of them quantize the same layers, so those are chosen only once."""
    any_gguf = GGUF_FORMATS[TO_SIZE]
    plain = diffusion_model_in(as_its_reader_names_it(plain, any_gguf))
    choice = with_convolutions(plain, choose_layers(plain, any_gguf, None, (), ()), (), ())
    infos = {name: plain.info(name) for name in choice.quantized}
    rest_bytes = as_loadable(plain, any_gguf.file_type).without(infos).nbytes
    for name, format in GGUF_FORMATS.items():
        if name != TO_SIZE:
            blocks = (TensorInfo(format.block_of(*each), each[1].shape) for each in infos.items())
            yield name, rest_bytes + sum(block.nbytes for block in blocks)
