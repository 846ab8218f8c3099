"""A checkpoint's tensors as a short list, in which a layer's equal experts appear once."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from ..core.tensor_info import Shape, TensorInfo
from ..loaders.checkpoint import Checkpoint

# Each spelling of an expert's number. The last is GGUF's, from before it fused its experts.
_NUMBERED_EXPERT = re.compile(
    r"(?:experts\.(?:expert_)?|moe\.|\.ffn_(?:gate|up|down)\.)(\d{1,9})\."
)
ROUTER = re.compile(
    r"router|gate_inp|shared_expert_gate|e_score_correction|expert_bias|exp_probs_b|moe_statics"
    r"|(?:^|\.)gate\.(?:wg\.)?(?:weight|bias)|experts\.bias$"
)
_LAYER = re.compile(r"(?:^|\.)(\d{1,9})\.")

_Experts = defaultdict[tuple[str, str], list[tuple[str, TensorInfo]]]
"""From what precedes an expert's number, and the number, to what follows and its tensor."""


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
    by_layer: defaultdict[Layer | None, list[Entry]] = defaultdict(list)
    experts: _Experts = defaultdict(list)
    for name, tensor in checkpoint.tensors.items():
        if match := _NUMBERED_EXPERT.search(name):
            start, end = match.span(1)
            experts[name[:start], match[1]].append((name[end:], tensor.info))
        else:
            layer = _layer_of(name)
            by_layer[layer].append(
                Entry(name, tensor.info, tensor.info.numel, tensor.info.shape, layer)
            )
    others = [entry for members in by_layer.values() for entry in _with_unnamed_experts(members)]
    return [*others, *_folded(experts)]


def router_sizes(members: Iterable[Entry]) -> set[int]:
    """Return how many experts each router among `members` chooses from."""
    shapes = (entry.shape or entry.info.shape for entry in members if ROUTER.search(entry.name))
    return {shape[0] for shape in shapes if len(shape) == 2 and shape[0] > 1}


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


def _folded(experts: _Experts) -> Iterator[Entry]:
    alike: defaultdict[tuple[str, tuple[object, ...]], list[str]] = defaultdict(list)
    for (owner, number), tensors in experts.items():
        form = sorted([(tail, info.dtype.name, info.shape) for tail, info in tensors])
        alike[owner, tuple(form)].append(number)
    for (owner, _), numbers in alike.items():
        first = min(numbers, key=int)
        layer, members = _layer_of(owner), tuple(sorted(map(int, numbers)))
        for tail, info in experts[owner, first]:
            yield Entry(owner + first + tail, info, info.numel, info.shape, layer, owner, members)


def _with_unnamed_experts(members: Sequence[Entry]) -> Iterator[Entry]:
    """Find experts under any name: a list of modules with one for each row of a router."""
    sizes = router_sizes(members)
    places = [_layer_of(entry.inner_name) if sizes and entry.layer else None for entry in members]
    numbers = defaultdict(set)
    for member in filter(None, places):
        numbers[member.stack].add(member.index)
    lists = {stack for stack, own in numbers.items() if len(own) in sizes and max(own) < len(own)}
    placed = list(zip(members, places, strict=True))
    # A list with a router inside is one of sublayers.
    lists -= {place.stack for entry, place in placed if place and ROUTER.search(entry.name)}
    for entry, place in placed:
        if place and place.stack in lists:
            yield replace(entry, owner=f"{entry.layer}.{place.stack}.", experts=(place.index,))
        else:
            yield entry


def _layer_of(name: str) -> Layer | None:
    match = _LAYER.search(name)
    return Layer(name[: match.start()], int(match[1])) if match else None
