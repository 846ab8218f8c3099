"""A checkpoint's tensors as a short list, in which a layer's equal experts appear once."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from ...core.tensor_info import Shape, TensorInfo
from ...loaders.checkpoint import Checkpoint
from ...loaders.tensors.table import infos_of

# Each spelling of an expert's number. The last is GGUF's, from before it fused its experts.
_NUMBERED_EXPERT = re.compile(
    r"(?:experts\.(?:expert_)?|moe\.|\.ffn_(?:gate|up|down)\.)(\d{1,9})\."
)
ROUTER = re.compile(
    r"router|gate_inp|shared_expert_gate|e_score_correction|expert_bias|exp_probs_b|moe_statics"
    r"|(?:^|\.)gate\.(?:wg\.)?(?:weight|bias)|experts\.bias$"
)
_LAYER = re.compile(r"(?:^|\.)(\d{1,9})\.")

_Experts = Mapping[str, TensorInfo]
"""One list of experts, each name from the expert's number on."""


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
    lists: defaultdict[str, dict[str, TensorInfo]] = defaultdict(dict)  # by what precedes a number
    numbered: set[str] = set()
    for name, info in infos_of(checkpoint.tensors):
        before, word, rest = name.partition("experts.")
        if rest in numbered:  # as in an earlier layer, which spares nearly every search
            lists[before + word][rest] = info
        elif match := _NUMBERED_EXPERT.search(name):
            lists[name[: match.start(1)]][name[match.start(1) :]] = info
            if match.start(1) == len(before + word):
                numbered.add(rest)
        else:
            layer = _layer_of(name)
            by_layer[layer].append(Entry(name, info, info.numel, info.shape, layer))
    others = [entry for members in by_layer.values() for entry in _with_unnamed_experts(members)]
    return [*others, *_folded(lists)]


def router_sizes(members: Iterable[Entry]) -> set[int]:
    """Return how many experts each router among `members` chooses from."""
    shapes = (entry.shape or entry.info.shape for entry in members if ROUTER.search(entry.name))
    return {shape[0] for shape in shapes if len(shape) == 2 and shape[0] > 1}


def total_bytes(entries: Iterable[Entry]) -> int:
    return sum(entry.nbytes for entry in entries)


def total_params(entries: Iterable[Entry]) -> int | None:
    return known_sum([entry.params and entry.params * entry.copies for entry in entries])


def known_sum(counts: Sequence[int | None]) -> int | None:
    """One count that is unknown makes the sum unknown."""
    return None if None in counts else sum(filter(None, counts))


def _folded(lists: Mapping[str, _Experts]) -> Iterator[Entry]:
    previous: _Experts = {}
    for owner, experts in lists.items():
        if experts != previous:
            previous, kinds = experts, list(_kinds(experts))
        layer = _layer_of(owner)
        for name, info, members in kinds:
            yield Entry(owner + name, info, info.numel, info.shape, layer, owner, members)


def _kinds(experts: _Experts) -> Iterator[tuple[str, TensorInfo, tuple[int, ...]]]:
    """Yield the tensors of the first expert of each kind, with the numbers of all of its kind."""
    by_number: defaultdict[str, dict[str, TensorInfo]] = defaultdict(dict)
    for name, info in experts.items():
        number, _, tail = name.partition(".")
        by_number[number][tail] = info
    alike: defaultdict[frozenset[object], list[str]] = defaultdict(list)
    for number, tensors in by_number.items():
        kind = frozenset((tail, info.dtype.name, info.shape) for tail, info in tensors.items())
        alike[kind].append(number)
    for numbers in alike.values():
        first, members = min(numbers, key=int), tuple(sorted(map(int, numbers)))
        yield from ((f"{first}.{tail}", info, members) for tail, info in by_number[first].items())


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
