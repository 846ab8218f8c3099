"""A text encoder from llama.cpp as ComfyUI wants it, with its vision tower. Nothing is decoded."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import torch

from ...core.dtypes import DTYPES
from ...core.errors import WeightsMismatchError
from ...core.tensor_info import TensorInfo
from ...core.text import printable
from ...formats.llama_cpp.blocks import cast, padded
from ...formats.llama_cpp.mmproj import belongs_to, is_mmproj, mmproj_beside, vision_tower
from ...formats.llama_cpp.model import ARCHITECTURE_KEY, OUTPUT
from ...formats.llama_cpp.view import translated
from ...loaders.checkpoint import Checkpoint
from ...loaders.tensors.lazy import Derived, LazyTensor

EMBEDDING = "model.embed_tokens.weight"
FINAL_NORM = "output_norm.weight"  # encoders that were cut short for one model have none
# The converter may cut Gemma's embedding to its vocabulary. No text reaches the rows after it.
GEMMA_TOKENS, GEMMA_ROWS = 262_144, 262_208
QWEN3VL_32B_LAYER = "model.layers.49.self_attn.q_proj.weight"


def from_llama_cpp(checkpoints: Sequence[Checkpoint]) -> list[Checkpoint]:
    """Convert the encoders that have llama.cpp's names. An mmproj file joins its text model."""
    towers = [each for each in checkpoints if is_mmproj(each)]
    models = [each for each in checkpoints if not is_mmproj(each)]
    for tower in towers:
        if not any(belongs_to(tower, model) for model in models):
            raise WeightsMismatchError(
                "this mmproj file is the vision tower of none of the connected text encoders.",
                "Connect it together with the GGUF of the same Qwen2.5-VL, Qwen3-VL or Gemma 3.",
                path=tower.path,
            )
    return [_converted(model, towers) for model in models]


def _converted(model: Checkpoint, towers: Sequence[Checkpoint]) -> Checkpoint:
    architecture = model.metadata.get(ARCHITECTURE_KEY, "")
    used = model.without({OUTPUT}) if architecture == "t5" else model  # its decoder's head
    encoder = translated(used, may_lack={FINAL_NORM})
    if encoder.config == model.config:  # it did not have llama.cpp's names
        return model
    encoder, tensors = replace(encoder, notes=model.notes), dict(encoder.tensors)
    if architecture == "gemma3" and GEMMA_TOKENS <= encoder.info(EMBEDDING).shape[0] < GEMMA_ROWS:
        tensors[EMBEDDING] = padded(tensors[EMBEDDING], GEMMA_ROWS)
    tower: dict[str, LazyTensor] = {}
    mmproj = next((each for each in towers if belongs_to(each, model)), None)
    if mmproj := mmproj or mmproj_beside(model):
        tower = dict(vision_tower(mmproj, architecture).tensors)
        encoder = encoder.noting(f"The vision tower is from {printable(mmproj.path.name)}.")
    if architecture == "qwen3vl":  # ComfyUI knows its sizes by where their towers are
        prefix = "" if QWEN3VL_32B_LAYER in encoder else "model."
        tower = tower or _signs_of_qwen3vl(encoder.config["hidden_size"])
        tower = {prefix + name: tensor for name, tensor in tower.items()}
    return replace(encoder, tensors=_with_narrow_norms(tensors) | tower)


def _with_narrow_norms(tensors: dict[str, LazyTensor]) -> dict[str, LazyTensor]:
    """ComfyUI holds a plain encoder in its norms' dtype, and llama.cpp's are always float32."""
    dtypes = {
        tensor.info.dtype
        for name, tensor in tensors.items()
        if len(tensor.info.shape) == 2 and "relative_attention_bias" not in name
    }
    if dtypes not in ({DTYPES["float16"]}, {DTYPES["bfloat16"]}):
        return tensors
    (dtype,) = dtypes
    return {name: cast(tensor, dtype) for name, tensor in tensors.items()}


def _signs_of_qwen3vl(width: int) -> dict[str, LazyTensor]:
    """Empty tensors without which ComfyUI builds a plain Qwen3. The load check takes them out."""
    info = TensorInfo(DTYPES["float32"], (width, 0))
    names = ("visual.deepstack_merger_list.0.norm.weight", "visual.merger.linear_fc2.weight")
    return dict.fromkeys(names, Derived(info, lambda: torch.empty(info.shape)))
