"""What kind of model a checkpoint holds, told from its names and shapes alone.

No family is listed. Each kind has a part that the others lack: a LoRA its factors, a ControlNet its
hints, a diffusion model its timestep, a language model its vocabulary.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from enum import Enum
from math import prod

from ..core.tensor_info import Shape

Shapes = Mapping[str, Shape]


class Kind(Enum):
    DIFFUSION_MODEL = "diffusion model"
    ALL_IN_ONE = "all-in-one checkpoint"
    VAE = "VAE"
    TEXT_ENCODER = "text encoder"
    CONTROLNET = "ControlNet"
    LORA = "LoRA"
    LANGUAGE_MODEL = "language model"
    UNKNOWN = "unknown"


DIFFUSION_PREFIXES = ("model.diffusion_model.", "model.model.", "unet.", "transformer.", "model.")
"""Where a diffusion model lies beside its VAE and text encoders. The first that is there counts."""

_COMPANION = re.compile(
    r"(first_stage_model|cond_stage_model|conditioner|pretransform|(audio_)?vae"
    r"|text_encoder(s|_\d)?)\."
)
_FACTOR = re.compile(
    r"lora\d?[._](down|up|mid|[ab]|linear_layer|embedding_[ab])(\.|$)|^(lora|lycoris)_(?!controlnet)"
    r"|\.(hada_[wt]|lokr_[wt]|b?oft_|ia3_l)|\.(diff|diff_b|[ab][12]\.weight)$",
    re.IGNORECASE,
)
_HINT = re.compile(
    r"(^|\.)(controlnet_|lora_controlnet|input_hint_block|zero_convs"
    r"|control_(model|layers|blocks|img_in)\.)"
)
_TIMESTEP = re.compile(
    r"(^|[._])(time(_?step)?s?_?(in|emb|mlp|proj|text|caption)|t_?(embed|block|mlp)|adaln|modulation"
    r"|(img|txt)_mod\.|distilled_guidance|clip(_txt)?_mapper)",
    re.IGNORECASE,
)
_CODER = re.compile(r"(^|[._])(en|de)coder\.")
_DECODER = re.compile(r"(^|[._])decoder\.")
_VOCABULARY = re.compile(
    r"(^|\.)(embed_tokens|embed_in|wte|shared|token_embd|tok(en)?_embeddings?|word_embeddings"
    r"|backbone\.embeddings?)\.(q?weight|weight_packed)$"
)
_HEAD = re.compile(r"(^|\.)lm_head\.")
_ENCODER_STACK = re.compile(r"(^|\.)(encoder\.(block|layers?)|enc\.blk|resblocks)\.\d")
_OWN_ENCODER = re.compile(r"^(model\.)?encoder\.")  # before a decoder, as in Whisper
_CLIP_OR_T5 = re.compile(r"(^|\.)text_model\.encoder\.|^(encoder\.block|enc\.blk)\.\d")


def kind_of(shapes: Shapes) -> Kind:
    """Tell a checkpoint's kind from `Checkpoint.shapes`. It may be quantized."""
    if _is_mostly(shapes, _FACTOR.search):
        return Kind.LORA
    if _has(shapes, _HINT):
        return Kind.CONTROLNET
    own = {name: shape for name, shape in shapes.items() if not _COMPANION.match(name)}
    if _is_autoencoder(own or shapes):  # some have a timestep too
        return Kind.VAE
    if _has(own, _TIMESTEP) and not _has(own, _HEAD):
        return Kind.DIFFUSION_MODEL if len(own) == len(shapes) else Kind.ALL_IN_ONE
    if _has(shapes, _CLIP_OR_T5):
        return Kind.TEXT_ENCODER
    if not _has(shapes, _VOCABULARY):
        return Kind.UNKNOWN
    layers = {name: shape for name, shape in shapes.items() if not _VOCABULARY.search(name)}
    if _is_mostly(layers, _ENCODER_STACK.search):
        return Kind.TEXT_ENCODER
    return Kind.UNKNOWN if _has(shapes, _OWN_ENCODER) else Kind.LANGUAGE_MODEL


def diffusion_prefix(shapes: Shapes) -> str:
    """Return what stands before the names of the diffusion model in a checkpoint that has one."""
    timed = [name for name in shapes if _TIMESTEP.search(name) and not _COMPANION.match(name)]
    fitting = (p for p in DIFFUSION_PREFIXES if timed and all(n.startswith(p) for n in timed))
    return next(fitting, "")


def _is_autoencoder(shapes: Shapes) -> bool:
    return _has(shapes, _DECODER) and _is_mostly(
        shapes, lambda name: len(shapes[name]) > 2 and _CODER.search(name)
    )


def _has(shapes: Shapes, pattern: re.Pattern[str]) -> bool:
    return any(map(pattern.search, shapes))


def _is_mostly(shapes: Shapes, test: Callable[[str], object]) -> bool:
    """Tell whether more than half of all values are in tensors that pass a test."""
    return sum(prod(shape) * (1 if test(name) else -1) for name, shape in shapes.items()) > 0
