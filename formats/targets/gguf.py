"""GGUF for diffusion models: the formats, and which block type each layer gets.

Blocks run over a weight's values in their order, across the ends of rows where they must. So a
weight can have any type whose block divides its number of values.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

from ...core.dtypes import DType
from ...core.scheme import Scheme
from ...core.tensor_info import TensorInfo
from ...loaders.checkpoint import Checkpoint
from ...loaders.containers.gguf.header import GGML_TYPES
from ..dialects.settings import select
from .formats import FORMATS, Format, Output
from .layer_choice import PLAIN_FLOATS, Choice

BLOCKS = {dtype.name: dtype for dtype in GGML_TYPES.values() if dtype.block_values > 1}
SHORT_BLOCK = 32
# For a weight that blocks of 256 do not fill: the smallest type of 32 that is about as precise.
FALLBACKS = {"Q2_K": "Q4_0", "Q3_K": "Q4_0", "Q4_K": "Q4_1", "Q5_K": "Q5_1", "Q6_K": "Q8_0"}
MIN_CHANNELS = 64  # on both sides of a convolution; a latent has fewer
TO_SIZE = "gguf-fit"

_VALUE = re.compile(r"(^|[._])(v|wv|value)(_proj|_img)?\.weight$")
_FUSED_QKV = re.compile(r"(qkv|kv)(_proj)?\.weight$")
_NUMBER = re.compile(r"\.[0-9]+\.")
_ATTENTION = re.compile(r"attn|attention")


@dataclass
class GGUF(Format):
    """A block type, and better ones for the layers whose errors count most."""

    file_type: int
    """llama.cpp's number for the mix, from which model sites label a file."""
    usual: str
    value: str = ""
    """For attention's value projections."""
    wide: str = ""
    """For fused QKV projections, and for those that narrow an MLP again."""

    def scheme(self, group_size: int) -> Scheme:
        return Scheme.of_blocks(self.usual)

    def outputs(self, name: str, info: TensorInfo, scheme: Scheme) -> list[Output]:
        return [Output(name, TensorInfo(BLOCKS[scheme.block_type], info.shape), "codes")]

    def block_of(self, name: str, info: TensorInfo) -> DType:
        rows, columns = info.shape[:2]
        is_down = len(info.shape) == 2 and columns >= 2 * rows and not _ATTENTION.search(name)
        if _VALUE.search(name):
            return fitting(self.value or self.usual, info)
        is_wide = is_down or _FUSED_QKV.search(name)
        return fitting(self.wide if self.wide and is_wide else self.usual, info)


GGUF_FORMATS = {
    "gguf-q8_0": GGUF(7, "Q8_0"),
    "gguf-q6_k": GGUF(18, "Q6_K"),
    "gguf-q5_k_m": GGUF(17, "Q5_K", "Q6_K", "Q6_K"),
    "gguf-q5_k_s": GGUF(16, "Q5_K", "Q6_K"),
    "gguf-q5_k": GGUF(16, "Q5_K"),
    "gguf-q5_1": GGUF(9, "Q5_1"),
    "gguf-q5_0": GGUF(8, "Q5_0"),
    "gguf-q4_k_m": GGUF(15, "Q4_K", "Q6_K", "Q5_K"),
    "gguf-q4_k_s": GGUF(14, "Q4_K", "Q5_K"),
    "gguf-q4_k": GGUF(14, "Q4_K"),
    "gguf-q4_1": GGUF(3, "Q4_1"),
    "gguf-q4_0": GGUF(2, "Q4_0"),
    "gguf-q3_k_m": GGUF(12, "Q3_K", "Q5_K", "Q4_K"),
    "gguf-q3_k_s": GGUF(11, "Q3_K", "Q4_K"),
    "gguf-q3_k": GGUF(11, "Q3_K"),
    "gguf-q2_k": GGUF(10, "Q2_K"),
    TO_SIZE: GGUF(1024, "Q2_K"),  # the least, from which a size is filled up; 1024 is "guessed"
}
ALL_FORMATS: dict[str, Format] = {**FORMATS, **GGUF_FORMATS}


def fitting(block: str, info: TensorInfo) -> DType:
    """Return a block type, or the one that stands in for it in a weight that it does not fill."""
    return BLOCKS[FALLBACKS[block] if info.numel % BLOCKS[block].block_values else block]


def with_convolutions(
    checkpoint: Checkpoint, choice: Choice, ignore: Iterable[str], include: Iterable[str]
) -> Choice:
    """Add the 2-D convolutions to a choice of matrices, and take out what no block fills."""
    ignored, included = select(checkpoint, ignore)[0], select(checkpoint, include)[0]
    kernels = [
        name
        for name in checkpoint
        if len((info := checkpoint.info(name)).shape) > 2
        if name.endswith(".weight") and info.dtype.name in PLAIN_FLOATS and info.numel
    ]
    stacks = set(map(stack_of, choice.quantized))
    kept, chosen = dict(choice.kept), {*choice.quantized, *kernels}
    for name in kernels:
        if name in ignored:
            kept[name] = "ignored"
        elif not is_conv2d(checkpoint, name):
            kept[name] = "a convolution that ComfyUI-GGUF takes only plain"
        elif name not in included and stack_of(name) not in stacks:
            kept[name] = "a convolution outside the blocks"
        elif name not in included and min(checkpoint.info(name).shape[:2]) < MIN_CHANNELS:
            kept[name] = "a convolution with few channels"
    for name in (*choice.quantized, *kernels):
        if checkpoint.info(name).numel % SHORT_BLOCK:
            kept.setdefault(name, f"values not a multiple of {SHORT_BLOCK}")
    quantized = tuple(name for name in checkpoint if name in chosen and name not in kept)
    return replace(choice, quantized=quantized, kept=kept)


def is_conv2d(checkpoint: Checkpoint, name: str) -> bool:
    """Tell it from a transposed one, which has an even kernel, or its bias on the second axis."""
    shape, bias = checkpoint.info(name).shape, name.removesuffix("weight") + "bias"
    has_own_bias = bias not in checkpoint or checkpoint.info(bias).shape == shape[:1]
    return len(shape) == 4 and shape[2] % 2 == shape[3] % 2 == 1 and has_own_bias


def stack_of(name: str) -> str:
    """Name the list of numbered blocks that a tensor lies in."""
    return _NUMBER.split(name)[0]
