"""`with_transformers_names`: undo what llama.cpp's converter did to a model's tensors.

It renames them, stacks experts, and adds 1 to Gemma's norms. For Llama and Mistral it reorders each
query and key head: transformers rotates row `i` with row `i + head_dim / 2`, and llama.cpp wants
these two next to each other.
"""

from __future__ import annotations

import re
from collections.abc import Container, Iterator
from dataclasses import replace
from functools import partial

from ...core.text import counted, examples, printable, quoted
from ...loaders.checkpoint import Checkpoint
from ...loaders.tensors.lazy import LazyTensor
from ...loaders.tensors.views import unstack
from .architectures import ONE_ROW, SUPPORTED, Architecture, architecture_of
from .blocks import in_halves, less_one, reshaped
from .configs import HfConfig
from .model import ARCHITECTURE_KEY, CONVERT_AGAIN, EMBEDDING, ROPE_FACTORS, Model

GGUF_KEY_GROUPS = ("general", "tokenizer", "quantize", "split")  # and the architecture's own
LAYER = re.compile(r"(?P<stack>(?:[a-z]+\.)?blk\.)(?P<layer>0|[1-9][0-9]{0,8})(?P<rest>\..+)")


def with_transformers_names(checkpoint: Checkpoint) -> Checkpoint:
    """Return a text model from llama.cpp as transformers has it, and any other as it is.

    The checkpoint must still have its GGUF metadata. The result is lazy and has a config, and
    quantized tensors stay quantized. Raises SchemeError for an architecture, a tensor or a setting
    that is not supported.
    """
    return translated(checkpoint, may_lack=())


def translated(checkpoint: Checkpoint, may_lack: Container[str]) -> Checkpoint:
    """Do the same for a model that may be without some tensors which transformers needs."""
    if not _has_llama_cpp_names(checkpoint):
        return checkpoint
    model = Model(checkpoint, checkpoint.metadata.get(ARCHITECTURE_KEY, "unnamed"))
    architecture = architecture_of(model)
    _check_known(model, architecture)
    config = architecture.config(model)
    _check_complete(model, architecture, config, may_lack)
    groups = (*GGUF_KEY_GROUPS, model.architecture)
    return replace(
        checkpoint,
        tensors=dict(_tensors(model, architecture, config)),
        config=config,
        metadata={k: v for k, v in checkpoint.metadata.items() if k.split(".")[0] not in groups},
    ).noting(*_notes(model, architecture, config))


def _has_llama_cpp_names(checkpoint: Checkpoint) -> bool:
    is_from_gguf = checkpoint.format == "gguf" or ARCHITECTURE_KEY in checkpoint.metadata
    return is_from_gguf and (EMBEDDING in checkpoint or any(map(LAYER.fullmatch, checkpoint)))


def _split(name: str) -> tuple[str, int | None]:
    """Return a name as the tables have it, and its layer."""
    match = LAYER.fullmatch(name)
    if match is None:
        return name, None
    return f"{match['stack']}{{layer}}{match['rest']}", int(match["layer"])


def _weights(model: Model) -> list[str]:
    """List the tensors, but for the one that goes into a decoder's config."""
    has_rope = not model.architecture.startswith("t5")
    return [name for name in model.checkpoint if not (has_rope and name == ROPE_FACTORS)]


def _check_known(model: Model, architecture: Architecture) -> None:
    names = architecture.required | architecture.optional
    unknown = [name for name in _weights(model) if "{" in name or _split(name)[0] not in names]
    if unknown:
        raise model.error(
            f"has {counted(len(unknown), 'tensor')} that its table does not know: "
            f"{examples(unknown)}.",
            SUPPORTED,
        )


def _check_complete(
    model: Model, architecture: Architecture, config: HfConfig, may_lack: Container[str]
) -> None:
    """Refuse what transformers would fill with random values, or would leave unused."""
    layers = {"blk": model.count("block_count"), "enc": model.count("block_count")}
    layers["dec"] = config.get("num_decoder_layers", 0)
    for pattern in architecture.required:
        for layer in range(layers[pattern[:3]] if "{layer}" in pattern else 1):
            name = pattern.format(layer=layer)
            if name not in model.checkpoint and name not in may_lack:
                raise model.error(f"lacks the tensor {quoted(name)}.", CONVERT_AGAIN)
    for name in model.checkpoint:
        if (match := LAYER.fullmatch(name)) and int(match["layer"]) >= layers[name[:3]]:
            raise model.error(
                f"has {counted(layers[name[:3]], 'layer')}, but also the tensor {quoted(name)}.",
                CONVERT_AGAIN,
            )


def _tensors(
    model: Model, architecture: Architecture, config: HfConfig
) -> Iterator[tuple[str, LazyTensor]]:
    names = architecture.required | architecture.optional
    for name in _weights(model):
        tensor = model.checkpoint.tensors[name]
        pattern, layer = _split(name)
        new_name = partial(names[pattern].format, layer=layer)
        if "{expert}" in names[pattern]:
            _check_rows(model, name, config["num_experts"])
            yield from ((new_name(expert=n), expert) for n, expert in enumerate(unstack(tensor)))
        elif heads := architecture.interleaved.get(name.split(".")[-2]):
            _check_rows(model, name, config[heads] * (config["head_dim"] // 2 * 2))
            yield new_name(), in_halves(tensor, config[heads])
        elif pattern == ONE_ROW and len(tensor.info.shape) == 1:
            yield new_name(), reshaped(tensor, (1, *tensor.info.shape))
        elif architecture.norms_have_one_added and name.endswith("norm.weight"):
            yield new_name(), less_one(tensor)
        else:
            yield new_name(), tensor


def _check_rows(model: Model, name: str, rows: int) -> None:
    info = model.checkpoint.info(name)
    if info.shape[:1] != (rows,) or not info.numel:
        raise model.error(
            f"has {quoted(name)} of shape {list(info.shape)}, but its settings call for {rows:,} "
            "in the first dimension.",
            CONVERT_AGAIN,
        )


def _notes(model: Model, architecture: Architecture, config: HfConfig) -> Iterator[str]:
    yield (
        f"Renamed the tensors from llama.cpp's {printable(model.architecture)} to "
        f"{config['architectures'][0]}, and made a config from the GGUF metadata."
    )
    if architecture.interleaved:
        yield "Put the query and key rows back into the order that transformers uses."
    if architecture.norms_have_one_added:
        yield "Took off the 1 that llama.cpp adds to the norms."
    if ROPE_FACTORS in model.checkpoint:
        yield f"Turned {ROPE_FACTORS} into the config's rope_scaling."
    if architecture.remark:
        yield architecture.remark
    yield "The tokenizer is not carried over. Take its files from the original model."
