"""What ComfyUI-GGUF needs of a file, apart from its blocks.

It decodes the weights of linear layers, 2-D convolutions and embeddings as they run, and counts
bfloat16 among the types that need decoding. Every other tensor goes into the network as it is
stored. It opens only files whose architecture it has a name for, and then makes no use of the name:
ComfyUI tells the model from its tensors.
"""

from __future__ import annotations

from collections.abc import Container, Iterator
from dataclasses import replace

from ...core.dtypes import DTYPES
from ...core.errors import SchemeError
from ...core.text import counted, examples, quoted
from ...loaders.checkpoint import Checkpoint
from ...loaders.containers.gguf.header import GGML_TYPES
from ...loaders.tensors.lazy import LazyTensor
from ..kinds import Kind, diffusion_prefix, kind_of
from ..llama_cpp.blocks import cast
from ..llama_cpp.model import ARCHITECTURE_KEY
from .comfy import has_diffusers_names
from .gguf import is_conv2d, stack_of
from .layer_choice import DIFFUSION_MODEL

FILE_TYPE_KEY = "general.file_type"
MAX_GGML_NAME_BYTES = 63
# A weight may be a bare parameter: a router in a block, or any layer outside the blocks. Those that
# are known have fewer values than these, and are cheap to widen.
MIN_BFLOAT16_VALUES, MIN_OUTER_BFLOAT16_VALUES = 1 << 16, 1 << 22
WIDER_INTEGERS = {"bool": "int8", "uint8": "int16", "uint16": "int32", "uint32": "int64"}
ANY_FAMILY = "flux"
# Each name that it accepts, with how a tensor's name starts in that family and in none before it.
FAMILIES = {
    "hyvid": "txt_in.individual_token_refiner.",
    "flux": "double_blocks.",
    "sd3": "joint_blocks.",
    "aura": "double_layers.",
    "hidream": "double_stream_blocks.",
    "wan": "head.modulation",
    "lumina2": "cap_embedder.",
    "qwen_image": "transformer_blocks.0.img_mod.",
    "ltxv": "patchify_proj.",
    "cosmos": "blocks.0.adaln_modulation_self_attn.",
    "sdxl": "label_emb.",
    "sd1": "input_blocks.",
}


def is_diffusion_gguf(checkpoint: Checkpoint) -> bool:
    """Say whether this is a diffusion model in blocks, which only a GGUF file can hold."""
    has_blocks = (checkpoint.info(name).dtype.block_values > 1 for name in checkpoint)
    return checkpoint.metadata.get(ARCHITECTURE_KEY) in FAMILIES and any(has_blocks)


def refuse_text_model(checkpoint: Checkpoint) -> None:
    """Its GGUF needs llama.cpp's names, settings and vocabulary, even in ComfyUI-GGUF."""
    kind = kind_of(checkpoint.shapes)
    if kind in (Kind.LANGUAGE_MODEL, Kind.TEXT_ENCODER):
        raise SchemeError(
            checkpoint.path,
            f"this is a {kind.value}, and Weightsmith writes GGUF only for diffusion models: "
            "that is llama.cpp's job.",
            "Use its convert_hf_to_gguf.py and llama-quantize, or choose another format.",
        )


def diffusion_model_in(checkpoint: Checkpoint) -> Checkpoint:
    """Leave out the VAE and the text encoders of an all-in-one checkpoint, and drop its prefix."""
    shapes = checkpoint.shapes
    prefix = diffusion_prefix(shapes) if kind_of(shapes) is Kind.ALL_IN_ONE else DIFFUSION_MODEL
    model = checkpoint.under(prefix) or checkpoint
    if len(model) == len(checkpoint):
        return model
    rest = [name for name in checkpoint if not name.startswith(prefix)]
    parts = examples(dict.fromkeys(name.partition(".")[0] for name in rest))
    return model.noting(
        f"A GGUF holds only the diffusion model. Left out {counted(len(rest), 'tensor')} "
        f"({parts}): load the VAE and the text encoders from the original."
    )


def as_loadable(checkpoint: Checkpoint, file_type: int) -> Checkpoint:
    """Give the plain tensors types that load, and name the family."""
    stacks = {stack_of(name) for name in checkpoint if checkpoint.info(name).dtype.block_values > 1}
    tensors = {name: _widened(checkpoint, name, stacks) for name in checkpoint}
    keys = {ARCHITECTURE_KEY: _family(checkpoint) or ANY_FAMILY, FILE_TYPE_KEY: str(file_type)}
    return replace(checkpoint, tensors=tensors, metadata={**checkpoint.metadata, **keys})


def reader_notes(checkpoint: Checkpoint) -> Iterator[str]:
    if kind_of(checkpoint.shapes) is Kind.UNKNOWN:
        yield "This does not look like a diffusion model, and the GGUF loaders take only those."
    elif has_diffusers_names(checkpoint):
        yield (
            "Warning: this model keeps diffusers' names. ComfyUI reads those of Stable "
            "Diffusion's UNets. For any other model, quantize the file that was released for "
            "ComfyUI."
        )
    elif not _family(checkpoint):
        yield (
            f"ComfyUI-GGUF has no name for this family, so the header says {ANY_FAMILY}. "
            "ComfyUI tells the model from its tensors."
        )
    if "config" in checkpoint.metadata:
        yield (
            "This model needs the config in its header. To Model reads it; "
            "ComfyUI-GGUF of 2025 does not."
        )
    if long := [name for name in checkpoint if len(name.encode()) > MAX_GGML_NAME_BYTES]:
        yield (
            f"ComfyUI loads this file, but ggml's own tools refuse names of over "
            f"{MAX_GGML_NAME_BYTES} bytes: {examples(long, limit=1)}."
        )


def _family(checkpoint: Checkpoint) -> str | None:
    if (named := checkpoint.metadata.get(ARCHITECTURE_KEY)) in FAMILIES:
        return named
    names = [name.removeprefix("net.") for name in checkpoint]
    for family, start in FAMILIES.items():
        if any(name.startswith(start) for name in names):
            return family
    return None


def _widened(checkpoint: Checkpoint, name: str, stacks: Container[str]) -> LazyTensor:
    tensor = checkpoint.tensors[name]
    dtype, shape = tensor.info.dtype, tensor.info.shape
    is_layer = name.endswith(".weight") and (len(shape) == 2 or is_conv2d(checkpoint, name))
    if dtype.name == "bfloat16":
        least = MIN_BFLOAT16_VALUES if stack_of(name) in stacks else MIN_OUTER_BFLOAT16_VALUES
        loads = is_layer and tensor.info.numel >= least
    else:
        loads = dtype in GGML_TYPES.values() and dtype.name != "float64"
    if loads:
        return tensor
    wider = "float32" if dtype.is_float else WIDER_INTEGERS.get(dtype.name)
    if wider is None or dtype.values_per_element > 1:
        raise SchemeError(
            checkpoint.path,
            f"GGUF cannot hold tensor {quoted(name)} ({dtype}).",
            "Choose another format.",
        )
    return cast(tensor, DTYPES[wider])
