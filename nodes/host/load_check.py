"""Refuse weights that do not fit the network that ComfyUI builds for them.

ComfyUI's loaders rename and fuse tensors, load them leniently, and tell only the log what was left
out. So torch's own hooks are used to see each network with the tensors that it is finally offered.
"""

from __future__ import annotations

import re
import threading
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_module_registration_hook

from ...core.errors import WeightsMismatchError
from ...core.tensor_info import Shape
from ...core.text import counted, examples, format_bytes, printable
from ...formats.dialects.comfy import is_marker, is_scale, packed_weights
from ...formats.names.adapt import listed_faults

TOKENIZERS = ("spiece_model", "tekken_model", "tokenizer_json")
CHECK_FILES = "Check that each file is whole and of the right model."
USE_DEQUANTIZE = "Put a Dequantize node before this one."
ADD_THE_TOWER = (
    "For a GGUF, open the model's mmproj file too and connect it to To Clip. "
    "Otherwise use a release that has the tower."
)

# ComfyUI looks up names and sizes without checking that they are there.
BUILD_FAILURES = (
    ArithmeticError,
    AssertionError,
    AttributeError,
    LookupError,
    RuntimeError,
    TypeError,
    ValueError,
)

# Parts that a prompt does not pass through. Each may be absent as a whole.
VISION_PARTS = ("visual.", "vision_model.", "multi_modal_projector.")
OPTIONAL_PARTS = ("text_projection.", "model.lm_head.", *VISION_PARTS, "y_embedder.y_embedding")
CLIP_H_WIDTH, CLIP_G_WIDTH = 1024, 1280
CLIP_H_LAST_LAYER = "text_model.encoder.layers.23."  # Stable Diffusion 2 stops before it
VALUE_PROJECTION = re.compile(r"(.*\.(?:to|add)_)v((?:_proj)?\.(?:weight|bias))")


@dataclass
class BuildReport:
    """What became of the tensors."""

    networks: list[str] = field(default_factory=list)
    tensor_count: int = 0
    skipped_count: int = 0
    """Tensors of other models in the same checkpoint, which were not read."""
    unused: list[str] = field(default_factory=list)
    absent: list[str] = field(default_factory=list)
    """Optional parts that the checkpoint does not have."""
    notes: list[str] = field(default_factory=list)
    held_bytes: int = 0
    packed_count: int = 0
    """Layers that stay in a quantized format that ComfyUI does not have."""

    def __str__(self) -> str:
        lines = [f"Loaded {' and '.join(self.networks)}: {counted(self.tensor_count, 'tensor')}."]
        packed = f", with {counted(self.packed_count, 'layer')} packed" if self.packed_count else ""
        lines.append(f"It holds {format_bytes(self.held_bytes)}{packed}.")
        if self.skipped_count:
            lines.append(f"Skipped {counted(self.skipped_count, 'tensor')} of other models.")
        if self.unused:
            lines.append(f"{len(self.unused):,} unused: {examples(self.unused)}.")
        if self.absent:
            lines.append(f"Absent, and not needed for text prompts: {examples(self.absent)}.")
        return "\n".join((*lines, *self.notes))

    def to_json(self) -> dict[str, object]:
        return {
            "networks": self.networks,
            "tensors": self.tensor_count,
            "skipped": self.skipped_count,
            "unused": self.unused,
            "absent": self.absent,
            "notes": self.notes,
            "held_bytes": self.held_bytes,
            "packed_layers": self.packed_count,
        }


class LoadCheck:
    """Checks each network that this thread builds, just before its weights are copied in."""

    def __init__(self, source: str) -> None:
        self.report = BuildReport()
        self._source = source
        self._thread = threading.get_ident()
        self._hooks = ExitStack()
        self._watched: set[nn.Module] = set()
        self._networks: set[nn.Module] = set()
        self._loaded: set[nn.Module] = set()
        self._offered: set[str] = set()

    @contextmanager
    def watching(self) -> Iterator[LoadCheck]:
        with self._hooks, register_module_module_registration_hook(self._watch):
            try:
                yield self
            except torch.OutOfMemoryError:
                raise
            except BUILD_FAILURES as error:
                raise self._misfit(
                    f"ComfyUI cannot build a model from these tensors ({printable(repr(error))})"
                ) from error

    def note_unused(self, names: Collection[str]) -> None:
        self.report.unused += [
            name for name in names if not (is_marker(name) or name.endswith(TOKENIZERS))
        ]

    def verify_fused(self, given: Collection[str]) -> None:
        """Refuse a gap in diffusers' query, key and value, which ComfyUI joins into one tensor."""
        values = (VALUE_PROJECTION.fullmatch(name) for name in given)
        pieces = [f"{value[1]}{part}{value[2]}" for value in values if value for part in "qk"]
        missing = [name for name in pieces if name not in given]
        if missing and not any(map(VALUE_PROJECTION.fullmatch, self._offered)):
            raise self._misfit(f"its attention has {len(missing):,} missing ({examples(missing)})")

    def verify_encoders(self, model: nn.Module) -> None:
        """Refuse a CLIP with an encoder that no checkpoint went to."""
        empty = [
            name
            for name, encoder in model.named_children()
            if self._loaded.isdisjoint(encoder.modules()) and shapes_wanted(encoder)
        ]
        if empty:
            problem = f"this type also needs {examples(empty)}, which is not among these"
            raise self._misfit(problem, "Connect its checkpoint, or choose another type.")

    def verify_scales(self, given: Collection[str]) -> None:
        """Refuse quantized weights that were loaded without their scales."""
        unused = set(self.report.unused)
        some_arrived = any(map(is_scale, self._offered))
        dropped = [
            name
            for name in (self.report.unused if some_arrived else given)
            if is_scale(name) and f"{name.rpartition('.')[0]}.weight" not in unused
        ]
        if dropped:
            scales = f"{counted(len(dropped), 'scale')} ({examples(dropped)})"
            problem = f"ComfyUI would ignore {scales} of this model's quantized weights"
            raise self._misfit(problem, USE_DEQUANTIZE)

    def _watch(self, parent: nn.Module, name: str, module: nn.Module | None) -> None:
        if module is None or module in self._watched or threading.get_ident() != self._thread:
            return
        self._watched.add(module)
        self._hooks.enter_context(module.register_load_state_dict_pre_hook(self._before_load))
        self._hooks.enter_context(module.register_load_state_dict_post_hook(self._after_load))

    def _before_load(
        self, network: nn.Module, offered: dict[str, Tensor], prefix: str, *_: object
    ) -> None:
        if prefix:  # a layer of a network that has been checked
            return
        for key in [key for key in offered if "visual." in key and not offered[key].numel()]:
            del offered[key]  # it only told ComfyUI which network to build
        name, wanted = type(network).__name__, shapes_wanted(network)
        absent = _absent_parts(wanted, offered)
        faults = {
            "missing": [key for key in wanted if key not in offered and not key.startswith(absent)],
            "misshapen": _misshapen(wanted, offered),
        }
        if listed := listed_faults(faults):
            raise self._misfit(
                f"ComfyUI takes this for {name}, whose {counted(len(wanted), 'tensor')} "
                f"it does not fit: {listed}"
            )
        if network in self._networks:
            raise self._misfit(f"two of these are the same encoder, {name}")
        self._networks.add(network)
        self._offered.update(offered)
        self.report.networks.append(name)
        self.report.tensor_count += len(wanted.keys() & offered.keys())
        self.report.absent += [part.rstrip(".") for part in absent]
        self._close_to_images(network, [part for part in absent if part in VISION_PARTS])

    def _close_to_images(self, network: nn.Module, parts: Collection[str]) -> None:
        """ComfyUI would run an image through whatever the memory of an unloaded tower holds."""
        for part in parts:
            tower = network.get_submodule(part.rstrip("."))
            tower.register_forward_pre_hook(partial(_refuse_image, self._source))
        if parts:
            self.report.notes.append(f"Images need the vision tower. {ADD_THE_TOWER}")

    def _after_load(self, module: nn.Module, outcome: Any) -> None:
        self._loaded.add(module)
        if module in self._networks:
            self.note_unused(outcome.unexpected_keys)

    def _misfit(self, problem: str, advice: str = CHECK_FILES) -> WeightsMismatchError:
        return WeightsMismatchError(f"{problem}.", advice, path=self._source)


def _refuse_image(source: str, *_: object) -> None:
    problem = "this text encoder was loaded without its vision tower, so it cannot take an image."
    raise WeightsMismatchError(problem, ADD_THE_TOWER, path=source)


def shapes_wanted(network: nn.Module) -> dict[str, Shape]:
    """List a network's tensors, with those that ComfyUI's linear layers make only on loading."""
    wanted = {name: tuple(tensor.shape) for name, tensor in network.named_parameters()}
    for path, layer in network.named_modules():
        own = {
            name: tuple(buffer.shape)
            for name, buffer in layer.named_buffers(recurse=False)
            if name not in layer._non_persistent_buffers_set
        }
        if hasattr(layer, "comfy_cast_weights") and getattr(layer, "weight", None) is None:
            own |= _deferred_shapes(layer)
        wanted |= {f"{path}.{name}".lstrip("."): shape for name, shape in own.items()}
    return wanted


def _deferred_shapes(layer: Any) -> dict[str, Shape]:
    if not hasattr(layer, "in_features"):  # a norm without weights
        return {}
    shapes = {"weight": getattr(layer, "_orig_shape", (layer.out_features, layer.in_features))}
    if getattr(layer, "comfy_need_lazy_init_bias", False):
        shapes["bias"] = (layer.out_features,)
    return shapes


def _absent_parts(wanted: Mapping[str, Shape], offered: Collection[str]) -> tuple[str, ...]:
    clip_width = wanted.get("text_model.final_layer_norm.weight")
    if clip_width == (CLIP_G_WIDTH,):  # its projection makes the pooled output
        return ()
    parts = (
        (*OPTIONAL_PARTS, CLIP_H_LAST_LAYER) if clip_width == (CLIP_H_WIDTH,) else OPTIONAL_PARTS
    )
    return tuple(
        part
        for part in parts
        if any(name.startswith(part) for name in wanted)
        and not any(name.startswith(part) for name in offered)
    )


def _misshapen(wanted: Mapping[str, Shape], offered: Mapping[str, Tensor]) -> list[str]:
    packed = packed_weights(offered)
    return [
        f"{name} is {list(offered[name].shape)}, not {list(shape)}"
        for name, shape in wanted.items()
        if name in offered and name not in packed
        if offered[name].shape not in (shape, shape or (1,))  # torch takes [1] for a scalar
    ]
