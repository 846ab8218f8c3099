"""The size that a model would have in other formats, from the code that chooses what to write."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NoReturn

from ...core.errors import SchemeError, WeightsMismatchError
from ...core.tensor_info import TensorInfo
from ...formats.dialects.detection import detect
from ...formats.llama_cpp import with_transformers_names
from ...formats.targets.formats import FORMATS, Format
from ...formats.targets.gguf import GGUF_FORMATS, with_convolutions
from ...formats.targets.gguf_reader import as_loadable, diffusion_model_in
from ...formats.targets.layer_choice import choose_layers
from ...formats.targets.plain import output_dtype, plain_view
from ...formats.targets.readers import as_its_reader_names_it
from ...formats.targets.sensitive import MODULATION
from ...loaders.checkpoint import Checkpoint
from ...loaders.tensors.lazy import Derived

LEAST_SAVING = 0.02  # less is the format that it has already, or one as good as that
REFUSALS = SchemeError, WeightsMismatchError  # of `quantize`, for a format that does not suit


def quantized_sizes(
    checkpoint: Checkpoint, formats: Iterable[str], include: Sequence[str] = ()
) -> dict[str, int]:
    """Return the bytes of tensors that `quantize` would write, in each of `formats` that suits."""
    found = detect(checkpoint)
    dtype = output_dtype(checkpoint, found, "auto")
    plain = plain_view(checkpoint, found, dtype, lambda _, info: _unread(checkpoint, info))
    plain, names = with_transformers_names(plain), list(formats)
    sizes: dict[str, int] = {}
    for name in filter(FORMATS.__contains__, names):
        with suppress(*REFUSALS):
            sizes[name] = _in_safetensors(plain, FORMATS[name], include)
    if ggufs := [name for name in names if name in GGUF_FORMATS]:
        with suppress(*REFUSALS):
            sizes.update(_in_gguf(plain, ggufs, include))
    return sizes


def sizes_with_modulation(checkpoint: Checkpoint, usual: Mapping[str, int]) -> dict[str, int]:
    """Take the usual sizes. Return those with `include=modulation` that are clearly smaller."""
    sizes = quantized_sizes(checkpoint, usual, [MODULATION])
    return {name: size for name, size in sizes.items() if size < usual[name] * (1 - LEAST_SAVING)}


def _in_safetensors(plain: Checkpoint, format: Format, include: Sequence[str]) -> int:
    plain = as_its_reader_names_it(plain, format)
    choice = choose_layers(plain, format, None, (), include)
    outputs = (format.outputs(n, plain.info(n), choice.scheme) for n in choice.quantized)
    quantized_bytes = sum(output.info.nbytes for group in outputs for output in group)
    return plain.without(set(choice.quantized)).nbytes + quantized_bytes


def _in_gguf(
    plain: Checkpoint, formats: list[str], include: Sequence[str]
) -> Iterator[tuple[str, int]]:
    """All of them quantize the same layers, so those are chosen only once."""
    first = GGUF_FORMATS[formats[0]]
    plain = diffusion_model_in(as_its_reader_names_it(plain, first))
    choice = with_convolutions(plain, choose_layers(plain, first, None, (), include), (), ())
    infos = {name: plain.info(name) for name in choice.quantized}
    rest_bytes = as_loadable(plain, first.file_type).without(infos).nbytes
    for format in formats:
        block_of = GGUF_FORMATS[format].block_of
        blocks = (TensorInfo(block_of(name, info), info.shape) for name, info in infos.items())
        yield format, rest_bytes + sum(block.nbytes for block in blocks)


def _unread(checkpoint: Checkpoint, info: TensorInfo) -> Derived:
    def refuse() -> NoReturn:
        raise SchemeError(checkpoint.path, "its size in another format depends on its values.")

    return Derived(info, refuse)
