"""A checkpoint's tensors as a short list, in which a layer's equal experts appear once."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from ..core.tensor_info import Shape, TensorInfo
from ..loaders.checkpoint import Checkpoint

# Each spelling of an expert's number. The last is that of GGUF files from before experts were fused.
_NUMBERED_EXPERT = re.compile(
    r"(?:experts\.(?:expert_)?|moe\.|\.ffn_(?:gate|up|down)\.)(\d{1,9})\."
)
_LAYER = re.compile(r"(?:^|\.)(\d{1,9})\.")


@dataclass(frozen=True)
class Layer:
    """A numbered member of a list of modules: `model.layers` and 3."""

    stack: str
    index: int

    def __str__(self) -> str:
        return f"{self.stack}.{self.index}".removeprefix(".")


@dataclass(frozen=True)
class Entry:
    """A stored tensor, which also stands for the same tensor in each of `experts`."""

    name: str
    info: TensorInfo
    params: int | None
    """Of one copy: 0 for a scale, and None where the packing is not understood."""
    shape: Shape | None
    """The plain weight's, if that is known."""
    layer: Layer | None = None
    owner: str = ""
    """What precedes the number of a numbered expert."""
    experts: tuple[int, ...] = ()
    scheme: str = ""
    is_scale: bool = False
    """Whether it only serves quantization, as scales, zero points and markers do."""

    @property
    def copies(self) -> int:
        return len(self.experts) or 1

    @property
    def nbytes(self) -> int:
        return self.info.nbytes * self.copies

    @property
    def module(self) -> str:
        return self.name.rpartition(".")[0]

    @property
    def inner_name(self) -> str:
        """The name within its layer."""
        return self.name.removeprefix(f"{self.layer}.") if self.layer else self.name


def take_inventory(checkpoint: Checkpoint) -> list[Entry]:
    """List the tensors as if none were quantized. Every later step works on this list."""
    entries = []
    experts: defaultdict[tuple[str, str], list[tuple[str, TensorInfo]]] = defaultdict(list)
    for name, tensor in checkpoint.tensors.items():
        if match := _NUMBERED_EXPERT.search(name):
            start, end = match.span(1)
            experts[name[:start], match[1]].append((name[end:], tensor.info))
        else:
            entries.append(_entry(name, tensor.info, _layer_of(name)))

    alike: defaultdict[tuple[object, ...], list[str]] = defaultdict(list)
    owners = {}
    for (owner, number), tensors in experts.items():
        form = (owner, *[(tail, info.dtype.name, info.shape) for tail, info in tensors])
        alike[form].append(number)
        owners[form] = owner
    for form, numbers in alike.items():
        owner, first = owners[form], min(numbers, key=int)
        layer, members = _layer_of(owner), tuple(sorted(map(int, numbers)))
        for tail, info in experts[owner, first]:
            entries.append(_entry(owner + first + tail, info, layer, owner, members))
    return entries


def total_bytes(entries: Iterable[Entry]) -> int:
    return sum(entry.nbytes for entry in entries)


def total_params(entries: Iterable[Entry]) -> int | None:
    """Add up the parameters. One count that is unknown makes the sum unknown."""
    total = 0
    for entry in entries:
        if entry.params is None:
            return None
        total += entry.params * entry.copies
    return total


def _entry(
    name: str, info: TensorInfo, layer: Layer | None, owner: str = "", experts: tuple[int, ...] = ()
) -> Entry:
    return Entry(name, info, info.numel, info.shape, layer, owner, experts)


def _layer_of(name: str) -> Layer | None:
    match = _LAYER.search(name)
    return Layer(name[: match.start()], int(match[1])) if match else None
