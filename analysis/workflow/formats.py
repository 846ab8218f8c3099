"""What a model would take in the formats that Quantize writes and that ComfyUI's users load."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

from ...core.errors import SchemeError
from ...core.tensor_info import TensorInfo
from ...formats.targets.formats import FORMATS
from ...formats.targets.gguf import GGUF_FORMATS, TO_SIZE, with_convolutions
from ...formats.targets.gguf_reader import as_loadable, diffusion_model_in
from ...formats.targets.layer_choice import choose_layers
from ...loaders.checkpoint import Checkpoint
from ..fit.sizes import quantized_sizes

LEAST_SAVING = 0.02  # less is the format that it has already, or one as good as that


def smaller_formats(plain: Checkpoint, held_bytes: int, *, as_gguf: bool) -> dict[str, int]:
    """Return the bytes of tensors in each format that saves some. GGUF is for diffusion models."""
    sizes = quantized_sizes(plain, [name for name, each in FORMATS.items() if not each.method])
    if as_gguf:
        with suppress(SchemeError):  # there is nothing to quantize
            sizes |= _gguf_sizes(diffusion_model_in(plain))
    return {name: size for name, size in sizes.items() if size < held_bytes * (1 - LEAST_SAVING)}


def _gguf_sizes(plain: Checkpoint) -> Iterator[tuple[str, int]]:
    """All of them quantize the same layers, so those are chosen only once."""
    any_gguf = GGUF_FORMATS[TO_SIZE]
    choice = with_convolutions(plain, choose_layers(plain, any_gguf, None, (), ()), (), ())
    infos = {name: plain.info(name) for name in choice.quantized}
    rest_bytes = as_loadable(plain, any_gguf.file_type).without(infos).nbytes
    for name, format in GGUF_FORMATS.items():
        if name != TO_SIZE:
            blocks = (TensorInfo(format.block_of(*each), each[1].shape) for each in infos.items())
            yield name, rest_bytes + sum(block.nbytes for block in blocks)
