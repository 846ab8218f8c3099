"""Look through an unpickled value, which may be cyclic and may share its parts without limit."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from ...reading.source import RefusedError
from .tensors import is_tensor
from .unpickler import MAX_INSTRUCTIONS, as_key
from .values import OpaqueKey, Placeholder

_CONTAINERS = (dict, list, tuple, Placeholder)
_PARAMETER_HOLDERS = ("ParameterDict", "ParameterList")  # modules that are only containers


def is_module(value: object) -> bool:
    """Tell whether a value is a pickled torch.nn.Module."""
    return (
        isinstance(value, Placeholder)
        and isinstance(value.state, dict)
        and "_parameters" in value.state
        and value.name not in _PARAMETER_HOLDERS
    )


class Survey:
    """Walks over one pickle's value, within a budget that a file cannot stretch."""

    def __init__(self) -> None:
        self._steps_left = MAX_INSTRUCTIONS

    def spend(self, steps: int) -> None:
        self._steps_left -= steps
        if self._steps_left < 0:
            raise RefusedError(
                f"its pickle unfolds to more than the limit of {MAX_INSTRUCTIONS:,} values.",
                "Save the weights on their own.",
            )

    def members(self, value: Any) -> dict[str, Any] | None:
        """Return a mapping's or a sequence's members by name, or None for anything else."""
        if is_tensor(value) or is_module(value):
            return None
        match value:
            case Placeholder(state={"_parameters": parameters}):
                value = parameters
        pairs = self._pairs(value)
        if pairs is None:
            return None
        self.spend(len(pairs))
        members = {}
        for position, (key, member) in enumerate(pairs):
            name = f"#{position}" if isinstance(key, OpaqueKey) else str(key)
            members[name if name not in members else f"{name}#{position}"] = member
        return members

    def tensors(self, value: Any, limit: int | None = None) -> list[Placeholder]:
        """Return the distinct tensors anywhere inside a value, stopping at `limit`."""
        found: list[Placeholder] = []
        seen, pending = set(), [value]
        while pending and len(found) != limit:
            value = pending.pop()
            if not isinstance(value, _CONTAINERS) or id(value) in seen:
                continue
            seen.add(id(value))
            if isinstance(value, Placeholder) and is_tensor(value):
                found.append(value)
                continue
            before = len(pending)
            pending.extend(_parts(value))
            self.spend(len(pending) - before)
        return found

    def holds_tensors(self, value: Any) -> bool:
        return bool(self.tensors(value, limit=1))

    def _pairs(self, value: Any) -> list[tuple[Any, Any]] | None:
        match value:
            case dict():
                return list(value.items())
            case list() | tuple():
                return list(enumerate(value))
            case Placeholder(entries=entries) if entries:
                return list(entries.items())
            case Placeholder(items=items) if items:
                return list(enumerate(items))
            case Placeholder(args=(*_, dict(entries))):  # Counter, and subclasses in protocol 1
                return list(entries.items())
            case Placeholder(name="OrderedDict", args=(list(pairs),)):  # as Python 2 wrote it
                self.spend(len(pairs))
                return [(as_key(pair[0]), pair[1]) for pair in pairs if _is_pair(pair)]
        return None


def _is_pair(value: object) -> bool:
    return isinstance(value, (list, tuple)) and len(value) == 2


def _parts(value: Any) -> Iterable[Any]:
    if isinstance(value, Placeholder):
        return value.args, value.state, value.entries, value.items
    return value.values() if isinstance(value, dict) else value
