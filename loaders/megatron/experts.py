"""Experts that Hugging Face stores as two tensors a layer, `gate_up_proj` and `down_proj`.

Released Qwen3-VL checkpoints have them as [experts, in, out], and transformers 5 as
[experts, out, in]. Their shapes tell which, because the first is two matrices and the second one.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping

from ..tensors.lazy import LazyTensor
from ..tensors.views import chunk, join, stack, transposed, unstack

SEPARATE, IN_OUT, OUT_IN = "separate", "stacked in-out", "stacked out-in"
_SEPARATE_NAME = re.compile(r"(.+\.experts\.)(\d+)\.(gate|up|down)_proj\.weight")

Tensors = Mapping[str, LazyTensor]


def with_separate_experts(tensors: Tensors) -> tuple[dict[str, LazyTensor], str]:
    """Return the tensors with a matrix for each expert, and how the experts were stored."""
    result, form = dict(tensors), SEPARATE
    for name, gate_up in tensors.items():
        owner = name.removesuffix("gate_up_proj")
        down = tensors.get(f"{owner}down_proj") if owner.endswith(".experts.") else None
        if down is None or not (found := _form(gate_up, down)):
            continue
        form = found
        del result[name], result[f"{owner}down_proj"]
        for expert, pair in enumerate(zip(unstack(gate_up), unstack(down), strict=True)):
            first, second = map(transposed, pair) if form == IN_OUT else pair
            result[f"{owner}{expert}.gate_proj.weight"] = chunk(first, 0, 0, 2)
            result[f"{owner}{expert}.up_proj.weight"] = chunk(first, 0, 1, 2)
            result[f"{owner}{expert}.down_proj.weight"] = second
    return result, form


def with_stacked_experts(tensors: Tensors, form: str) -> dict[str, LazyTensor]:
    """Undo `with_separate_experts`. Every layer has all its experts, in order."""
    if form == SEPARATE:
        return dict(tensors)
    result: dict[str, LazyTensor] = {}
    layers: dict[str, dict[str, list[LazyTensor]]] = defaultdict(lambda: defaultdict(list))
    for name, tensor in tensors.items():
        if found := _SEPARATE_NAME.fullmatch(name):
            layers[found[1]][found[3]].append(tensor)
        else:
            result[name] = tensor
    for owner, experts in layers.items():
        gate_up = [join(pair, 0) for pair in zip(experts["gate"], experts["up"], strict=True)]
        for name, matrices in (("gate_up_proj", gate_up), ("down_proj", experts["down"])):
            result[owner + name] = stack([transposed(m) if form == IN_OUT else m for m in matrices])
    return result


def _form(gate_up: LazyTensor, down: LazyTensor) -> str | None:
    match down.info.shape:
        case experts, rows, columns if down.info.numel:
            forms = {(experts, columns, 2 * rows): IN_OUT, (experts, 2 * columns, rows): OUT_IN}
            return next((f for shape, f in forms.items() if shape == gate_up.info.shape), None)
    return None
