"""The inert values that stand for whatever a pickle asks to be imported, called or loaded."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple


class Global(NamedTuple):
    """The name of a class or function. It is never looked up."""

    module: str
    name: str

    def __str__(self) -> str:
        return f"{self.module}.{self.name}"


@dataclass(slots=True, eq=False, repr=False)
class Placeholder:
    """The record of a call that was not made, and of what was then put into its result."""

    callee: Any
    args: tuple[Any, ...]
    state: Any = None
    entries: dict[Any, Any] = field(default_factory=dict)
    items: list[Any] = field(default_factory=list)

    @property
    def name(self) -> str:
        """The callee's name, without its module."""
        return self.callee.name if isinstance(self.callee, Global) else ""


@dataclass(slots=True, eq=False, repr=False)
class PersistentId:
    """A reference to something outside the pickle: for torch, a storage."""

    value: Any


@dataclass(slots=True, eq=False, repr=False)
class OpaqueKey:
    """A dictionary key compared by identity, since hashing a file's own values can take ages."""

    value: Any


@dataclass(frozen=True, slots=True)
class Span:
    """A long string or byte string, left where it lies in the pickle."""

    offset: int
    size: int
    is_text: bool


def is_call(value: object, package: str, name_prefixes: tuple[str, ...]) -> bool:
    """Tell whether a value is a call of one of a package's functions."""
    return (
        isinstance(value, Placeholder)
        and isinstance(value.callee, Global)
        and value.callee.name.startswith(name_prefixes)
        and value.callee.module.startswith(package)
    )
