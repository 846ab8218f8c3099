"""The size that a model would have in other formats, from the code that chooses what to write."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import NoReturn

from ...core.errors import SchemeError, WeightsMismatchError
from ...core.tensor_info import TensorInfo
from ...formats.dialects.detection import detect
from ...formats.llama_cpp import with_transformers_names
from ...formats.targets.formats import Format
from ...formats.targets.gguf import ALL_FORMATS, GGUF, with_convolutions
from ...formats.targets.gguf_reader import as_loadable, diffusion_model_in
from ...formats.targets.layer_choice import choose_layers
from ...formats.targets.plain import output_dtype, plain_view
from ...formats.targets.readers import as_its_reader_names_it
from ...loaders.checkpoint import Checkpoint
from ...loaders.tensors.lazy import Derived


def quantized_sizes(checkpoint: Checkpoint, formats: Iterable[str]) -> dict[str, int]:
    """Return the bytes of tensors that `quantize` would write, in each of `formats` that suits."""
    found = detect(checkpoint)
    dtype = output_dtype(checkpoint, found, "auto")
    plain = plain_view(checkpoint, found, dtype, lambda _, info: _unread(checkpoint, info))
    plain, sizes = with_transformers_names(plain), {}
    for name in formats:
        format = ALL_FORMATS[name]
        with suppress(SchemeError, WeightsMismatchError):  # quantize would refuse
            model = as_its_reader_names_it(plain, format)
            if isinstance(format, GGUF):
                sizes[name] = _in_gguf(model, format)
            else:
                sizes[name] = _in_safetensors(model, format)
    return sizes


def _in_safetensors(plain: Checkpoint, format: Format) -> int:
    choice = choose_layers(plain, format, None, (), ())
    outputs = (format.outputs(n, plain.info(n), choice.scheme) for n in choice.quantized)
    quantized_bytes = sum(output.info.nbytes for group in outputs for output in group)
    return plain.without(set(choice.quantized)).nbytes + quantized_bytes


def _in_gguf(plain: Checkpoint, format: GGUF) -> int:
    model = diffusion_model_in(plain)
    tensors = dict(model.tensors)
    matrices = choose_layers(model, format, None, (), ())
    for name in with_convolutions(model, matrices, (), ()).quantized:
        info = model.info(name)
        tensors[name] = _unread(model, TensorInfo(format.block_of(name, info), info.shape))
    return as_loadable(replace(model, tensors=tensors), format.file_type).nbytes


def _unread(checkpoint: Checkpoint, info: TensorInfo) -> Derived:
    def refuse() -> NoReturn:
        raise SchemeError(checkpoint.path, "its size in another format depends on its values.")

    return Derived(info, refuse)
