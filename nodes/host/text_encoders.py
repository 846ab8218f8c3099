"""Which text encoders a CLIP type is made of, and the names that ComfyUI wants for them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import comfy.sd
import torch

from ...core.dtypes import DTYPES
from ...core.errors import CheckpointError, WeightsMismatchError
from ...core.tensor_info import TensorInfo
from ...core.text import counted, examples, quoted
from ...formats.llama_cpp import sentencepiece_model, tekken_model
from ...loaders.checkpoint import Checkpoint
from ...loaders.tensors.lazy import Derived
from .building import loadable
from .gguf_encoders import from_llama_cpp

DEFAULT_TYPE = "stable_diffusion"
CLIP_TYPES = {member.name.lower(): member for member in comfy.sd.CLIPType}
CLIP_TYPES["sdxl"] = CLIP_TYPES[DEFAULT_TYPE]  # ComfyUI tells them apart by the number of files

# Where a type and its files disagree, ComfyUI builds another model's encoder without a word.
PAIRS = {
    "sdxl": "CLIP-L and CLIP-G",
    "flux": "CLIP-L and T5-XXL",
    "hunyuan_dit": "BERT and mT5-XL",
    "hunyuan_video": "CLIP-L and Llama 3",
    "hunyuan_video_15": "Qwen2.5-VL and ByT5",
    "kandinsky5": "CLIP-L and Qwen2.5-VL",
    "kandinsky5_image": "CLIP-L and Qwen2.5-VL",
    "newbie": "Gemma 3 and Jina CLIP",
}
T5_TYPES = ("chroma", "cogvideox", "cosmos", "mochi", "pixart", "stable_audio", "wan")
CLIP_ONLY_TYPES = (DEFAULT_TYPE, "sd3", "hidream")
TYPES_BY_COUNT = {3: "sd3", 4: "hidream"}

LTX_PROJECTION = "text_embedding_projection."


class Vocabulary(NamedTuple):
    """One that comes with the weights, and not with ComfyUI."""

    tensor: str
    files: tuple[str, ...]
    from_gguf: Callable[[Checkpoint], bytes | None]


SENTENCEPIECE = Vocabulary("spiece_model", ("spiece.model", "tokenizer.model"), sentencepiece_model)
TEKKEN = Vocabulary("tekken_model", ("tekken.json",), tekken_model)
SENTENCEPIECE_KINDS = ("GEMMA_2", "GEMMA_3", "T5_GEMMA")
TEKKEN_KINDS = ("MISTRAL3", "MINISTRAL_3")


def text_encoders(checkpoints: Sequence[Checkpoint], clip_type: str) -> list[Checkpoint]:
    """Return checkpoints that are ready for `build_clip`, or refuse them for this type."""
    encoders = [_text_encoder(checkpoint) for checkpoint in from_llama_cpp(checkpoints)]
    _check_type(clip_type, encoders)
    return [_with_vocabulary(encoder, clip_type) for encoder in encoders]


def _text_encoder(checkpoint: Checkpoint) -> Checkpoint:
    """Return a checkpoint's text encoder under the names that ComfyUI knows."""
    encoder = loadable(checkpoint)
    if "embeddings.token_embedding.weight" in encoder:  # CLIP, as transformers 5 saves it
        inner = ("embeddings.", "encoder.", "final_layer_norm.")
        return encoder.renamed(
            {name: f"text_model.{name}" if name.startswith(inner) else name for name in encoder}
        )
    if encoder.under(LTX_PROJECTION) and encoder.under("model.diffusion_model."):
        parts = (LTX_PROJECTION, "_embeddings_connector.")  # LTX-2 keeps them with its video model
        return encoder.renamed({name: name for name in encoder if any(p in name for p in parts)})
    return encoder


def _with_vocabulary(encoder: Checkpoint, clip_type: str) -> Checkpoint:
    """Give an encoder that needs a vocabulary the one in its model folder or GGUF header."""
    kind = _kind_of(encoder) or ""
    is_umt5 = clip_type in ("wan", "ace") and kind.startswith("T5")
    needed = TEKKEN if kind.startswith(TEKKEN_KINDS) else SENTENCEPIECE
    if needed.tensor in encoder or not (
        is_umt5 or kind.startswith(SENTENCEPIECE_KINDS + TEKKEN_KINDS)
    ):
        return encoder
    file = next((file for file in encoder.side_files if file.name in needed.files), None)
    model = file.read_bytes() if file else needed.from_gguf(encoder)
    if model is None:
        raise CheckpointError(
            encoder.path,
            f"this {kind} has no vocabulary.",
            f"Use a file with a {needed.tensor} tensor, or open a model folder that also holds "
            f"{' or '.join(needed.files)}.",
        )
    data = torch.tensor(bytearray(model), dtype=torch.uint8)
    vocabulary = Derived(TensorInfo(DTYPES["uint8"], (len(data),)), data.clone)
    return replace(encoder, tensors={**encoder.tensors, needed.tensor: vocabulary})


def _check_type(clip_type: str, encoders: Sequence[Checkpoint]) -> None:
    """Refuse, before anything is read, encoders that a type is not made of."""
    kinds = [_kind_of(encoder) for encoder in encoders]
    if kinds == [None]:
        (encoder,) = encoders
        raise WeightsMismatchError(
            f"ComfyUI knows no text encoder with these {counted(len(encoder), 'tensor')} "
            f"({examples(encoder)}).",
            "Check that this is not a diffusion model, VAE or LoRA, or update ComfyUI.",
            path=encoder.path,
        )
    if needed := _unmet_need(clip_type, [kind or "an unknown model" for kind in kinds]):
        given = ", ".join(
            f"{e.path} ({k or 'unknown'})" for e, k in zip(encoders, kinds, strict=True)
        )
        raise WeightsMismatchError(
            f"The type {quoted(clip_type)} needs {needed}, but was given {given}.",
            "Connect the encoders that it needs, or choose another type.",
        )


def _kind_of(encoder: Checkpoint) -> str | None:
    """Return ComfyUI's name for a text encoder, such as CLIP_L, from its shapes alone."""
    if "transformer.resblocks.0.ln_1.weight" in encoder:  # OpenCLIP's names
        return "CLIP_G" if "transformer.resblocks.30.ln_1.weight" in encoder else "CLIP"
    kind = comfy.sd.detect_te_model({name: encoder.info(name) for name in encoder})
    return str(kind.name) if kind else None


def _unmet_need(clip_type: str, kinds: Sequence[str]) -> str | None:
    if clip_type in PAIRS:
        return None if len(kinds) == 2 else f"two encoders, {PAIRS[clip_type]}"
    if clip_type in T5_TYPES:
        return None if len(kinds) == 1 and kinds[0].startswith("T5") else "one T5 encoder"
    if clip_type == "stable_cascade":
        return None if kinds == ["CLIP_G"] else "one CLIP-G encoder"
    if len(kinds) > 2 and clip_type not in (DEFAULT_TYPE, TYPES_BY_COUNT[len(kinds)]):
        return "one or two encoders (sd3 also takes three, and hidream four)"
    if clip_type not in CLIP_ONLY_TYPES and all(kind.startswith("CLIP") for kind in kinds):
        return "a language model"
    return None
