"""The layers that stay in full precision by default, and what each one is.

Those of a diffusion model are found from its structure. Nearly all its weights lie in numbered
blocks. Whatever lies outside them (the input, time, text and final layers) is small, and everything
passes through it. Inside a block, modulation sets the scale and shift of every token at once.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Mapping
from math import prod

from ...core.tensor_info import Shape
from ...loaders.checkpoint import Checkpoint
from ..dialects.gpt_oss import FUSED_EXPERTS
from ..dialects.gptq import CONV1D_MODELS
from ..dialects.settings import module_of
from ..kinds import diffusion_prefix

OUTER = "input, time, text or final layer"
MODULATION = "modulation"
ROUTER = "router"
ELSEWHERE = "outside the diffusion model"

TOWER = re.compile(
    r"(?:^|\.)(visual|vision_(?:tower|model|encoder)|audio_(?:tower|encoder)"
    r"|multi_modal_projector)\."
)
# Layers that few bytes are saved on and much is lost on, or that readers expect to be plain.
_SENSITIVE = {
    "embedding": re.compile(
        r"embed|embd|(^|[._])emb([._]|$)|(^|\.)(wte|wpe|shared|relative_attention_bias)$"
    ),
    "output head": re.compile(r"(^|\.)lm_head(\.|$)|^output$"),
    ROUTER: re.compile(r"(^|\.)(gate|shared_expert_gate|gate\.wg|ffn_gate_inp)$|router"),
    "norm": re.compile(r"norm[^.]*$", re.IGNORECASE),
}
_BLOCK = re.compile(r"(.+?)\.(?:block)?[0-9]+\.")  # the stack's name, and a number in it
_PREPARES_INPUT = re.compile(r"refiner|embed|_emb$")
_MODULATES = re.compile(
    r"(^|[._])(mod([A-Z]*|ulation)|ada_?(ln|LN|norm)|emb_layers|time_emb)([._]|$)"
    r"|norm[^.]*\.linear"
)


def in_diffusion_model(checkpoint: Checkpoint, matrices: Collection[str]) -> dict[str, str]:
    """Say, for each matrix that stays in full precision by default, what it is."""
    prefix = diffusion_prefix(shapes := checkpoint.shapes)
    stacks = _main_stacks({name: shapes[name] for name in matrices if name.startswith(prefix)})
    children = Counter(module.rpartition(".")[0] for module in set(map(_module, shapes)))
    reasons = {}
    for name in matrices:
        block, (rows, columns) = _BLOCK.match(name), shapes[name][-2:]
        parent, _, last = _module(name).rpartition(".")
        if not name.startswith(prefix):
            reasons[name] = ELSEWHERE
        elif _SENSITIVE[ROUTER].search(_module(name)) and rows < columns:  # an MLP's gate widens
            reasons[name] = ROUTER
        elif not block or block[1] not in stacks or "embed" in name[block.end() :]:
            reasons[name] = OUTER
        elif _MODULATES.search(name[block.end() :]) or (last == "1" and children[parent] == 1):
            reasons[name] = MODULATION  # by any name, it is an activation and then one layer
    return reasons


def in_other_model(checkpoint: Checkpoint, matrices: Collection[str]) -> dict[str, str]:
    """Say the same of any other model, by the names that transformers has for its layers."""
    is_gpt2 = checkpoint.config.get("model_type") in CONV1D_MODELS
    has_towers = not all(map(TOWER.search, matrices))  # and is not itself one
    reasons = {}
    for name in matrices:
        if kinds := [k for k, pattern in _SENSITIVE.items() if pattern.search(module_of(name))]:
            reasons[name] = kinds[0]
        elif name.endswith(FUSED_EXPERTS):  # whose axes lie one way or the other, by model
            reasons[name] = "fused experts"
        elif has_towers and TOWER.search(name):
            reasons[name] = "vision or audio tower"
        elif is_gpt2:
            reasons[name] = "Conv1D, which readers do not take quantized"
    return reasons


def _main_stacks(matrices: Mapping[str, Shape]) -> set[str]:
    """Name the lists of blocks. One that lies deeper than the largest is inside an input layer."""
    blocks = {name: block for name in matrices if (block := _BLOCK.match(name))}
    layer_counts = Counter(block[0] for block in blocks.values())
    sizes: Counter[str] = Counter()
    for name, block in blocks.items():
        if layer_counts[block[0]] > 1 and not _PREPARES_INPUT.search(block[1]):
            sizes[block[1]] += prod(matrices[name])
    depth = max(sizes, key=sizes.__getitem__, default="").count(".")
    return {stack for stack in sizes if stack.count(".") <= depth}


def _module(name: str) -> str:
    return name.rpartition(".")[0]
