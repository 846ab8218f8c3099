"""What a LoRA does to each layer, apart from who wrote it. No torch."""

from __future__ import annotations

import math
import struct
from collections.abc import Mapping
from dataclasses import dataclass

from ...core.errors import CheckpointError
from ...core.tensor_info import Shape
from ...core.text import quoted
from ...loaders.checkpoint import Checkpoint
from ...loaders.config import Config

LORA, LOHA, LOKR = "LoRA", "LoHa", "LoKr"
DIFFERENCE, REPLACEMENT = "difference", "replacement"
OFT, GLORA = "OFT", "GLoRA"
COMPUTED = (LORA, LOHA, LOKR, DIFFERENCE, REPLACEMENT)
"""The kinds that Weightsmith works out itself. Only ComfyUI can apply the others."""

_STRUCT_CODES = {"float16": "e", "float32": "f", "float64": "d", "int32": "i", "int64": "q"}


@dataclass(frozen=True)
class Dialect:
    """One writer's names. A stored name is a layer's name and then one of the endings."""

    name: str
    endings: Mapping[str, tuple[str, str]]
    """By regular expression, the kind and the part's role. Any kind may have a part of kind ""."""


@dataclass(frozen=True)
class Update:
    """The change to one tensor of the base model."""

    layer: str
    """As the file spells it."""
    kind: str
    parts: Mapping[str, str]
    """Stored names by role. DoRA's is "magnitude", in any kind."""
    shape: Shape
    """Of the tensor that it changes. For a kind that is not computed here, only the rows."""
    rank: int | None = None
    alpha: str | float | None = None
    """A stored name, a setting's value, or None for a scale of 1."""
    divisor: float = 1
    """What alpha is divided by: usually the rank."""
    is_bias: bool = False
    is_transposed: bool = False
    """Whether the base holds it as [in, out], as it does an embedding."""
    may_widen: bool = False
    """Whether it is meant to give the layer more inputs, as a control LoRA does."""
    has_column_magnitudes: bool = False
    """Whether DoRA gives a length to each input's column, and not to each output's row."""

    @property
    def label(self) -> str:
        return f"{self.layer}.bias" if self.is_bias else self.layer


@dataclass(frozen=True)
class Adapter:
    """Every tensor of a LoRA is a part of an update, or else listed as unread."""

    checkpoint: Checkpoint
    dialects: tuple[str, ...]
    updates: tuple[Update, ...]
    unread: Mapping[str, str]
    """Why, by tensor or by layer."""
    config: Config
    """PEFT's `adapter_config.json`, or empty."""
    notes: tuple[str, ...] = ()

    def alpha(self, update: Update) -> float | None:
        """Return an update's alpha. A stored one is read now."""
        if not isinstance(update.alpha, str):
            return update.alpha
        tensor = self.checkpoint.tensors[update.alpha]
        if tensor.info.numel != 1:
            value = math.nan
        elif tensor.info.dtype.name == "bfloat16":
            (value,) = struct.unpack("<f", b"\0\0" + bytes(tensor.read_bytes()))
        elif code := _STRUCT_CODES.get(tensor.info.dtype.name):
            (value,) = struct.unpack(f"<{code}", tensor.read_bytes())
        else:
            value = tensor.read().float().item()
        if not math.isfinite(value):
            raise self.error(
                f"{quoted(update.alpha)} is not one finite number.", "Download the LoRA again."
            )
        return float(value)

    def scale(self, update: Update) -> float:
        """Return what the product of an update's parts is multiplied by."""
        alpha = self.alpha(update)
        return 1 if alpha is None else alpha / update.divisor

    def error(self, problem: str, advice: str) -> CheckpointError:
        return CheckpointError(self.checkpoint.path, problem, advice)
