"""A model's modules as a tree, in which numbered modules that are alike are folded into one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any

from .inventory import Entry, known_sum

MAX_LEVELS = 24  # real names have about ten; what lies deeper stays in the last level's name


@dataclass(frozen=True)
class Module:
    """A module or a tensor. `params` and `nbytes` are those of one of its `repeats`."""

    name: str
    params: int | None
    nbytes: int
    repeats: int = 1
    children: tuple[Module, ...] = ()
    dtype: str = ""
    shape: tuple[int, ...] = ()

    def to_json(self) -> dict[str, Any]:
        own = {"name": self.name, "repeats": self.repeats, "params": self.params}
        if not self.children:
            return {**own, "bytes": self.nbytes, "dtype": self.dtype, "shape": list(self.shape)}
        return {**own, "bytes": self.nbytes, "children": [x.to_json() for x in self.children]}


@dataclass
class _Branch:
    children: dict[str, _Branch] = field(default_factory=lambda: defaultdict(_Branch))
    tensor: Entry | None = None
    numbers: tuple[int, ...] = ()
    """The numbered modules that it stands for."""


def fold_modules(entries: Iterable[Entry]) -> tuple[Module, ...]:
    """Return the top-level modules."""
    root = _Branch()
    for entry in entries:
        branch = root
        expert_level = entry.owner.count(".") if entry.experts else None
        for level, name in enumerate(entry.name.split(".", MAX_LEVELS)):
            branch = branch.children[name]
            if level == expert_level:
                branch.numbers = entry.experts
            elif name.isdecimal() and len(name) < 10:
                branch.numbers = (int(name),)
        branch.tensor = entry
    return _children(root)


def _children(branch: _Branch) -> tuple[Module, ...]:
    named = [] if branch.tensor is None else [_tensor("", branch.tensor)]
    alike: dict[Module, list[int]] = {}
    for name, child in sorted(branch.children.items()):
        if child.numbers:
            alike.setdefault(_module(name.rstrip("0123456789"), child), []).extend(child.numbers)
        else:
            named.append(_module(name, child))
    numbered = [
        replace(module, name=module.name + _ranges(numbers), repeats=len(numbers))
        for module, numbers in sorted(alike.items(), key=lambda item: min(item[1]))
    ]
    return *numbered, *named


def _module(name: str, branch: _Branch) -> Module:
    if branch.tensor and not branch.children:
        return _tensor(name, branch.tensor)
    children = _children(branch)
    params = [None if x.params is None else x.params * x.repeats for x in children]
    nbytes = sum(child.nbytes * child.repeats for child in children)
    return Module(name, known_sum(params), nbytes, 1, children)


def _tensor(name: str, entry: Entry) -> Module:
    dtype, shape = entry.info.dtype, entry.info.shape
    return Module(
        name, entry.params, entry.info.nbytes, dtype=dtype.code or dtype.name, shape=shape
    )


def _ranges(numbers: Sequence[int]) -> str:
    """Write 0, 1, 2, 5 as '0-2,5'."""
    runs = groupby(enumerate(sorted(numbers)), key=lambda pair: pair[1] - pair[0])
    members = ([number for _, number in run] for _, run in runs)
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in members)
