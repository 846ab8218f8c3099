"""Get packed weights into the networks that ComfyUI builds.

ComfyUI chooses and makes the layers as it always does, so one CLIP can hold its formats and ours.
torch's hooks see each layer as it is made, and again as it is loaded.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import nn
from torch.nn.modules.module import register_module_module_registration_hook

from .layers import kind_of, make_packed
from .patches import FLOATS
from .tensor import PackedTensor
from .weight import HeldWeight, Scratch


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


def _drop_empty_weight(layer: Any) -> None:
    """Windows and GPUs charge for memory that is never written, so the whole model would count."""
    weight = getattr(layer, "weight", None)
    if type(weight) is nn.Parameter and not weight.is_meta:
        nothing = HeldWeight((), tuple(weight.shape), weight.device)
        layer.weight = nn.Parameter(PackedTensor(nothing, weight.dtype), requires_grad=False)
        layer.weight_comfy_model_dtype = weight.dtype


def _assign(
    layer: nn.Module, state: object, prefix: str, metadata: dict[str, Any], *_: Any
) -> None:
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
