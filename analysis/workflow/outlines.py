"""A checkpoint as the plain network that it stands for, and what its packed weights really take."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import NoReturn

from ...core.errors import SchemeError
from ...core.tensor_info import TensorInfo
from ...formats.dialects.detection import detect
from ...formats.dialects.leftovers import PLAIN_FP8
from ...formats.targets.plain import output_dtype, plain_view
from ...loaders.checkpoint import Checkpoint
from ...loaders.tensors.lazy import Derived


@dataclass(frozen=True)
class Stored:
    """A quantized weight in its file."""

    form: str
    """Its scheme, or its dtype if it is FP8 without a scale."""
    nbytes: int
    is_packed: bool
    """Whether it has scales, and so is held as it is stored."""


@dataclass(frozen=True)
class Outline:
    plain: Checkpoint
    """Has every name and shape. The weights that were quantized cannot be read."""
    quantized: Mapping[str, Stored]

    @property
    def packed(self) -> dict[str, Stored]:
        return {name: stored for name, stored in self.quantized.items() if stored.is_packed}

    def dtype_of(self, name: str) -> str:
        stored = self.quantized.get(name)
        return stored.form if stored and not stored.is_packed else self.plain.info(name).dtype.name

    def only(self, test: Callable[[str], object]) -> Outline:
        names = {name: name for name in self.plain if test(name)}
        quantized = {name: stored for name, stored in self.quantized.items() if name in names}
        return Outline(self.plain.renamed(names), quantized)


def outline_of(checkpoint: Checkpoint) -> Outline:
    """Raises SchemeError for a quantization that cannot be loaded."""

    def unread() -> NoReturn:
        raise SchemeError(checkpoint.path, "its size depends on its values.")

    found, quantized = detect(checkpoint), {}
    for weight in found.weights:
        is_packed = weight.dialect != PLAIN_FP8
        form = str(weight.scheme) if is_packed else checkpoint.info(weight.name).dtype.name
        nbytes = sum(checkpoint.info(name).nbytes for name in weight.parts.values())
        quantized[weight.name] = Stored(form, nbytes, is_packed)

    def described(_: object, info: TensorInfo) -> Derived:
        return Derived(info, unread)

    plain = plain_view(checkpoint, found, output_dtype(checkpoint, found, "auto"), described)
    return Outline(replace(plain, config={}), quantized)


def totals(amounts: Iterable[tuple[str, int]]) -> tuple[str, int]:
    """Return the label that has the most, and the sum of all."""
    sums: Counter[str] = Counter()
    for label, amount in amounts:
        sums[label] += amount
    return max(sums, key=sums.__getitem__, default=""), sums.total()
