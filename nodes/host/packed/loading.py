"""Get packed weights into the networks that ComfyUI builds.

ComfyUI chooses and makes the layers as it always does, so one CLIP can hold its formats and ours.
torch's hooks see each layer as it is made, and again as it is loaded.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import accumulate
from typing import Any

import comfy.model_detection
import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_module_registration_hook

from .layers import kind_of, make_packed
from .patches import FLOATS
from .tensor import PackedTensor, joined
from .weight import HeldWeight, Scratch

State = dict[str, Tensor]


@contextmanager
def keeping_packed() -> Iterator[None]:
    """Have the layers that this thread makes take their weights as they come, without a copy."""
    thread, scratch, seen = threading.get_ident(), Scratch(), set()

    def watch(parent: nn.Module, name: str, layer: nn.Module | None) -> None:
        if layer is None or layer in seen or threading.get_ident() != thread:
            return
        seen.add(layer)
        if kind_of(layer):
            _drop_empty_weight(layer)
            hooks.enter_context(layer.register_load_state_dict_pre_hook(_assign))
        hooks.enter_context(layer.register_load_state_dict_post_hook(settle))

    def settle(layer: nn.Module, _: object) -> None:
        if kind_of(layer):
            _settle_layer(layer, scratch)
        elif isinstance(weight := getattr(layer, "weight", None), PackedTensor):
            layer.weight = nn.Parameter(weight.plain(), requires_grad=False)

    with ExitStack() as hooks, register_module_module_registration_hook(watch):
        yield


def with_fused_names(state: State, metadata: Mapping[str, str]) -> tuple[State, list[str]] | None:
    """Rename and fuse diffusers' tensors where ComfyUI would. Also return the names left over.

    ComfyUI's own conversion would decode what it fuses. So it is run on the numbers of the rows,
    which then say where each row goes.
    """
    prefix = comfy.model_detection.unet_prefix_from_state_dict(state)
    state = {n.removeprefix(prefix): t for n, t in state.items() if n.startswith(prefix)} or state
    if comfy.model_detection.model_config_from_unet(state, "", metadata=dict(metadata)):
        return None
    tensors = list(state.values())
    starts = [0, *accumulate(len(tensor) if tensor.ndim else 1 for tensor in tensors)]
    numbers = {name: torch.arange(*starts[i : i + 2]) for i, name in enumerate(state)}
    converted = comfy.model_detection.convert_diffusers_mmdit(numbers, "")
    if converted is None:
        return None
    bounds = torch.tensor(starts)

    def gathered(rows: Tensor) -> Tensor:
        owners = torch.bucketize(rows, bounds, right=True).clamp(1, len(tensors)) - 1
        sources, counts = owners.unique_consecutive(return_counts=True)
        runs = zip(sources.tolist(), rows.split(counts.tolist()), strict=True)
        pieces = [_rows_of(tensors[source], run - starts[source]) for source, run in runs]
        return pieces[0] if len(pieces) == 1 else joined(pieces)

    return {name: gathered(rows) for name, rows in converted.items()}, list(numbers)


def _rows_of(tensor: Tensor, rows: Tensor) -> Tensor:
    if not tensor.ndim or torch.equal(rows, torch.arange(len(tensor))):
        return tensor
    return tensor.held.rows(rows, torch.float32) if isinstance(tensor, PackedTensor) else tensor[rows]


def _drop_empty_weight(layer: Any) -> None:
    """Windows and GPUs charge for memory that is never written, so the whole model would count."""
    weight = getattr(layer, "weight", None)
    if type(weight) is nn.Parameter and not weight.is_meta:
        nothing = HeldWeight((), tuple(weight.shape), weight.device)
        layer.weight = nn.Parameter(PackedTensor(nothing, weight.dtype), requires_grad=False)
        layer.weight_comfy_model_dtype = weight.dtype


def _assign(layer: nn.Module, state: State, prefix: str, metadata: dict[str, Any], *_: Any) -> None:
    metadata["assign_to_params_buffers"] = True


def _settle_layer(layer: Any, scratch: Scratch) -> None:
    """Give a loaded layer the dtypes that ComfyUI chose for it, unless they only take more room."""
    layer.comfy_cast_weights = True
    for name, tensor in list(layer.named_parameters(recurse=False)):
        dtype = getattr(layer, f"{name}_comfy_model_dtype", None) or tensor.dtype
        if isinstance(tensor, PackedTensor):
            make_packed(layer, scratch)
            tensor = tensor.to(dtype if dtype in FLOATS or not tensor.held.pieces else tensor.dtype)
        elif type(tensor) is not nn.Parameter:  # in one of ComfyUI's own formats
            continue
        elif name == "bias" or dtype.itemsize <= tensor.element_size():
            tensor = tensor.to(dtype).contiguous()
        setattr(layer, name, nn.Parameter(tensor, requires_grad=False))
