"""Vision towers, which llama.cpp keeps in an `mmproj` file beside the text model.

Its converter cuts Qwen's 3-D patch convolution into two frames, splits Qwen2.5-VL's fused
attention, numbers Qwen3-VL's DeepStack mergers by the layer that they read, and adds 1 to the norm
of Gemma's projector. Early files have the names `ffn_up` and `ffn_down` the wrong way round.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from ...core.errors import SchemeError
from ...core.tensor_info import TensorInfo
from ...core.text import quoted
from ...loaders.checkpoint import Checkpoint
from ...loaders.opening import open_checkpoint
from ...loaders.reading.file_system import DISK
from ...loaders.tensors.lazy import Derived, LazyTensor
from .blocks import joined, less_one
from .model import ARCHITECTURE_KEY, CONVERT_AGAIN, EMBEDDING

Tensors = dict[str, LazyTensor]

PATCHES = "v.patch_embd.weight"
GEMMA_NORM, GEMMA_PROJECTION = "mm.soft_emb_norm.weight", "mm.input_projection.weight"
NUMBERED = re.compile(r"(v\.(?:blk|deepstack))\.([0-9]{1,9})\.(.+)")
# Words of a file's name that do not say which model it is of.
NOT_THE_MODEL = re.compile(
    r"(?<![a-z0-9])(mmproj|model|gguf|ud|i1|b?fp?(16|32)|[it]?q[1-8](_[a-z0-9]{1,3})*|\d+-of-\d+)"
    r"(?![a-z0-9])"
)


@dataclass(frozen=True)
class Tower:
    projector_type: str
    modules: Mapping[str, str]
    """The names of transformers, by llama.cpp's. `{}` stands for a layer's number."""


def _blocks(theirs: str, **modules: str) -> dict[str, str]:
    return {f"v.blk.{{}}.{old}": f"{theirs}.{{}}.{new}" for old, new in modules.items()}


_QWEN = {
    "v.patch_embd": "visual.patch_embed.proj",
    **_blocks("visual.blocks", ln1="norm1", ln2="norm2", attn_qkv="attn.qkv", attn_out="attn.proj"),
}
_QWEN2 = _QWEN | {
    **_blocks("visual.blocks", **{f"ffn_{x}": f"mlp.{x}_proj" for x in ("gate", "up", "down")}),
    "v.post_ln": "visual.merger.ln_q",
    "mm.0": "visual.merger.mlp.0",
    "mm.2": "visual.merger.mlp.2",
}
_QWEN3 = _QWEN | {
    **_blocks("visual.blocks", ffn_up="mlp.linear_fc1", ffn_down="mlp.linear_fc2"),
    "v.position_embd": "visual.pos_embed",
    "v.post_ln": "visual.merger.norm",
    "mm.0": "visual.merger.linear_fc1",
    "mm.2": "visual.merger.linear_fc2",
    "v.deepstack.{}.norm": "visual.deepstack_merger_list.{}.norm",
    "v.deepstack.{}.fc1": "visual.deepstack_merger_list.{}.linear_fc1",
    "v.deepstack.{}.fc2": "visual.deepstack_merger_list.{}.linear_fc2",
}
_GEMMA = {
    "v.patch_embd": "vision_model.embeddings.patch_embedding",
    "v.position_embd": "vision_model.embeddings.position_embedding",
    **_blocks(
        "vision_model.encoder.layers",
        **{f"attn_{x}": f"self_attn.{x}_proj" for x in ("q", "k", "v", "out")},
        ln1="layer_norm1",
        ln2="layer_norm2",
        ffn_up="mlp.fc1",
        ffn_down="mlp.fc2",
    ),
    "v.post_ln": "vision_model.post_layernorm",
    "mm.soft_emb_norm": "multi_modal_projector.mm_soft_emb_norm",
    GEMMA_PROJECTION: "multi_modal_projector.mm_input_projection_weight",
}
TOWERS = {
    "qwen2vl": Tower("qwen2.5vl_merger", _QWEN2),
    "qwen3vl": Tower("qwen3vl_merger", _QWEN3),
    "gemma3": Tower("gemma3", _GEMMA),
}


def is_mmproj(checkpoint: Checkpoint) -> bool:
    return checkpoint.metadata.get(ARCHITECTURE_KEY) == "clip" and PATCHES in checkpoint


def belongs_to(mmproj: Checkpoint, model: Checkpoint) -> bool:
    """Tell whether a tower is of the kind and width of a text model with llama.cpp's names."""
    tower = TOWERS.get(model.metadata.get(ARCHITECTURE_KEY, ""))
    kinds = (mmproj.metadata.get(f"clip.{part}projector_type") for part in ("", "vision."))
    if tower is None or tower.projector_type not in kinds or EMBEDDING not in model:
        return False
    shapes = mmproj.shapes
    width = shapes.get("mm.2.weight", ())[:1] or shapes.get(GEMMA_PROJECTION, ())[1:]
    return width == model.info(EMBEDDING).shape[1:]


def mmproj_beside(model: Checkpoint) -> Checkpoint | None:
    """Open the tower in a model's folder whose name says nothing that the model's does not.

    The closest name wins, and then the largest file, which is the most exact.
    """
    if model.metadata.get(ARCHITECTURE_KEY) not in TOWERS or model.file_system is not DISK:
        return None
    name = _model_name(model.path)
    files = [
        file
        for file in sorted(model.path.parent.iterdir())
        if re.search(r"mmproj.*\.gguf$", file.name.lower()) and file.is_file()
        if name.startswith(_model_name(file))
    ]
    files.sort(key=lambda file: (len(_model_name(file)), file.stat().st_size), reverse=True)
    return next((each for each in map(open_checkpoint, files) if belongs_to(each, model)), None)


def vision_tower(mmproj: Checkpoint, architecture: str) -> Checkpoint:
    """Return a tower under the names of transformers. Quantized tensors stay quantized."""
    modules = TOWERS[architecture].modules
    tensors = _with_up_first(dict(mmproj.tensors))
    if architecture != "gemma3":
        _join_frames(mmproj, tensors)
        _fuse_attention(mmproj, tensors)
    if GEMMA_NORM in tensors:
        tensors[GEMMA_NORM] = less_one(tensors[GEMMA_NORM])
    matches = {name: NUMBERED.fullmatch(name) for name in tensors}
    taps = sorted({int(m[2]) for m in matches.values() if m and m[1] == "v.deepstack"})
    renamed = {}
    for name, match in matches.items():
        pattern, number = (f"{match[1]}.{{}}.{match[3]}", int(match[2])) if match else (name, 0)
        if match and match[1] == "v.deepstack":
            number = taps.index(number)
        module = pattern if pattern in modules else pattern.rpartition(".")[0]
        if module not in modules:
            raise SchemeError(mmproj.path, f"its tensor {quoted(name)} is unknown.", CONVERT_AGAIN)
        renamed[modules[module].format(number) + pattern.removeprefix(module)] = tensors[name]
    return replace(mmproj, tensors=renamed)


def _model_name(file: Path) -> str:
    return re.sub(r"[\W_]", "", NOT_THE_MODEL.sub("", file.name.lower()))


def _with_up_first(tensors: Tensors) -> Tensors:
    up = tensors.get("v.blk.0.ffn_up.weight")
    if up is None or up.info.shape[:1] >= up.info.shape[1:]:
        return tensors
    other = {"ffn_up": "ffn_down", "ffn_down": "ffn_up"}
    return {re.sub("ffn_(up|down)", lambda m: other[m[0]], n): t for n, t in tensors.items()}


def _join_frames(mmproj: Checkpoint, tensors: Tensors) -> None:
    import torch

    frames = _take_alike(mmproj, tensors, PATCHES, f"{PATCHES}.1")
    first = frames[0].info
    tensors[PATCHES] = Derived(
        TensorInfo(first.dtype, (*first.shape[:2], 2, *first.shape[2:])),
        lambda: torch.stack([frame.read() for frame in frames], 2),
    )


def _fuse_attention(mmproj: Checkpoint, tensors: Tensors) -> None:
    for name in [name for name in tensors if ".attn_q." in name]:
        *parts, fused = (name.replace(".attn_q.", f".attn_{x}.") for x in ("q", "k", "v", "qkv"))
        tensors[fused] = joined(_take_alike(mmproj, tensors, *parts))


def _take_alike(mmproj: Checkpoint, tensors: Tensors, *names: str) -> list[LazyTensor]:
    for name in names:
        if name not in tensors or tensors[name].info != tensors[names[0]].info:
            raise SchemeError(
                mmproj.path,
                f"its {quoted(name)} is missing, or differs in type or shape from "
                f"{quoted(names[0])}.",
                "Use the model's F16, BF16 or Q8_0 mmproj file.",
            )
    return [tensors.pop(name) for name in names]
