"""Give a GGUF's tensors the shapes that ComfyUI's own network has for them.

ggml has four axes and does not store those of size 1 in front. So stable-diffusion.cpp writes
[1, 6, D] as [6, D], and a 3-D convolution's [out, in, T, H, W] as [out × in, T, H, W]. Its older
versions also write a UNet's linear projections as 1 × 1 convolutions. No value changes its place.

ComfyUI reads a network's sizes from some of these very shapes. So a network is built from a guess,
on the meta device, and the guess is corrected by it until the two agree.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from math import prod

import torch
from torch import Tensor

from ...core.tensor_info import Shape
from ...core.text import counted, examples
from ...formats.llama_cpp.blocks import reshaped
from ...loaders.checkpoint import Checkpoint
from .detection import detect_config, empty_model, meta_state, network_prefix
from .load_check import BUILD_FAILURES, shapes_wanted

GGML_AXES = 4
MAX_GUESSES = 6  # every family that was tried needs two at most

Shapes = Mapping[str, Shape]


def with_network_shapes(checkpoint: Checkpoint) -> Checkpoint:
    """Return a lazy view of a diffusion model, in which quantized tensors stay quantized.

    A tensor that does not fit the network in any shape is left for the load check to name.
    """
    if checkpoint.format != "gguf":
        return checkpoint
    prefix = network_prefix(checkpoint)
    stored = checkpoint.under(prefix).shapes
    guess = {name: _unfolded_by_bias(name, stored) for name in stored}
    wanted = _settled(guess, checkpoint.metadata) or _settled(
        {name: shape[:2] if shape[2:] == (1, 1) else shape for name, shape in guess.items()},
        checkpoint.metadata,
    )
    restored = {
        prefix + name: reshaped(checkpoint.tensors[prefix + name], shape)
        for name, shape in wanted.items()
        if shape != stored[name] and _is_stored_as(shape, stored[name])
    }
    if not restored:
        return checkpoint
    return replace(checkpoint, tensors={**checkpoint.tensors, **restored}).noting(
        f"Restored the shape of {counted(len(restored), 'tensor')}: {examples(restored)}."
    )


class _StateDict(dict[str, Tensor]):
    """Remembers the tensor that was last asked for."""

    last = ""

    def __getitem__(self, name: str) -> Tensor:
        self.last = name
        return super().__getitem__(name)


def _settled(guess: Shapes, metadata: Mapping[str, str]) -> Shapes:
    """Return the shapes of the network that a guess leads to. None are known if there is none."""
    for _ in range(MAX_GUESSES):
        state = _StateDict(meta_state(guess))
        try:
            wanted = _network_shapes(state, metadata)
        except BUILD_FAILURES as error:
            if not (isinstance(error, IndexError) and state.last in guess):
                break  # the real load fails in the same way, and reports it
            guess = {**guess, state.last: (1, *guess[state.last])}
            continue
        better = {
            name: _with_axes_of(shape, guess[name])
            for name, shape in wanted.items()
            if len(shape) > len(guess[name]) and not _is_stored_as(shape, guess[name])
        }
        if all(guess[name] == shape for name, shape in better.items()):
            return wanted
        guess = {**guess, **better}
    return {}


def _network_shapes(state: _StateDict, metadata: Mapping[str, str]) -> Shapes:
    """Build ComfyUI's network for some tensors, and return its shapes under their names."""
    given = dict(state)
    names = {id(tensor): name for name, tensor in given.items()}  # ComfyUI renames some
    config, renamed = detect_config(state, metadata)
    if config is None:
        return {}
    wanted = shapes_wanted(empty_model(config, torch.float32).diffusion_model)
    return {
        names[id(tensor)]: wanted[name]
        for name, tensor in config.process_unet_state_dict(renamed).items()
        if name in wanted and id(tensor) in names
    }


def _unfolded_by_bias(name: str, stored: Shapes) -> Shape:
    """Guess at a convolution whose first axis is longer than its bias."""
    shape, bias = stored[name], stored.get(name.removesuffix("weight") + "bias", ())
    if len(shape) == GGML_AXES and len(bias) == 1 and shape[0] > bias[0]:
        return _unfolded(shape, bias[0])
    return shape


def _unfolded(shape: Shape, outputs: int) -> Shape:
    if not outputs or shape[0] % outputs:
        return shape
    return (outputs, shape[0] // outputs, *shape[1:])


def _with_axes_of(wanted: Shape, shape: Shape) -> Shape:
    """Give a shape as many axes as `wanted` has, whose sizes may come from misreading it."""
    if len(wanted) > GGML_AXES == len(shape):
        return _unfolded(shape, wanted[0])
    return (1,) * (len(wanted) - len(shape)) + shape


def _is_stored_as(wanted: Shape, stored: Shape) -> bool:
    folded = (prod(wanted[: 1 - GGML_AXES]), *wanted[1 - GGML_AXES :])
    return _without_ones(stored) in (_without_ones(wanted), _without_ones(folded))


def _without_ones(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)
