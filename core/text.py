"""Small pieces of wording that messages and reports share."""

from __future__ import annotations

from collections.abc import Collection
from itertools import islice
from unicodedata import category

from .values import within_reach

MAX_QUOTED_CHARACTERS = 160  # a file can hold a name of any length


def format_bytes(count: int) -> str:
    """Write a size to three digits, in the binary units that memory comes in: 4.83 GiB."""
    for unit, size in (("TiB", 1 << 40), ("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)):
        if count >= size:
            value = count / size
            return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"
    return counted(count, "byte")


def counted(count: int, noun: str) -> str:
    """Write '1 tensor' or '1,316 tensors'."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def printable(text: str) -> str:
    """Make text from a file safe to show: short, and free of terminal control codes."""
    if len(text) > MAX_QUOTED_CHARACTERS:
        text = text[:MAX_QUOTED_CHARACTERS] + "..."
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def escaped(text: object) -> str:
    """Make a path safe to show, whole and on one line. Spaces of every width stay."""
    return "".join(
        char if char.isprintable() or category(char) == "Zs" else ascii(char)[1:-1]
        for char in str(text)
    )


def quoted(text: str) -> str:
    """Put text from a file into a message."""
    return f"'{printable(text)}'"


def shown(value: object) -> str:
    """Put a value from a config into a message. A list or a group goes by its kind."""
    if type(value) is int and within_reach(value) != value:
        return "a number of over 300 digits"
    is_plain = isinstance(value, str | int | float | None)
    return printable(repr(value)) if is_plain else f"a {type(value).__name__}"


def examples(items: Collection[str], limit: int = 3) -> str:
    """List the first few items and count the rest."""
    shown = ", ".join(printable(item) for item in islice(items, limit))
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit:,} more"


def format_memory(count: int) -> str:
    """Write a size to two decimals, for figures that are compared or added up: 23.50 GiB."""
    for unit, size in (("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)):
        if count >= size:
            return f"{count / size:,.2f} {unit}"
    return counted(count, "byte")
