"""The shape and the rank that an update's parts multiply out to."""

from __future__ import annotations

from collections.abc import Mapping
from math import prod

from ...core.tensor_info import Shape
from .adapter import GLORA, LOHA, LOKR, LORA, OFT

Shapes = Mapping[str, Shape]


class PartsError(Exception):
    """An update's parts do not belong together."""


def measure(kind: str, parts: Shapes) -> tuple[Shape, int | None]:
    """Take the shapes of the parts by role. Raises KeyError for a role that is absent."""
    if kind == LORA:
        return _product(parts["up"], parts["down"], parts.get("mid"))
    if kind == LOHA:
        first, second = _factor(parts, "1"), _factor(parts, "2")
        if first[0] != second[0]:
            raise PartsError
        return first
    if kind == LOKR:
        (outer, outer_rank), (inner, inner_rank) = _factor(parts, "1"), _factor(parts, "2")
        if len(outer) != 2 or len(inner) < 2:
            raise PartsError
        return (outer[0] * inner[0], outer[1] * inner[1], *inner[2:]), inner_rank or outer_rank
    if kind == OFT:
        return (prod(parts["oft_blocks"][-3:-1]),), None
    if kind == GLORA:  # older files have b1 and b2 the other way round
        return max(parts["b1.weight"][:1], parts["b2.weight"][:1]), None
    return parts["values"], None


def is_same_layer(first: Shape, second: Shape) -> bool:
    """A convolution's kernel may be flattened into its inputs, but no axes may change places."""
    if first[:1] != second[:1] or prod(first) != prod(second):
        return False
    sides = [[size for size in shape if size != 1] for shape in (first, second)]
    return sides[0] == sides[1] or 2 in (len(first), len(second))


def _factor(parts: Shapes, number: str) -> tuple[Shape, int | None]:
    if whole := parts.get(f"w{number}"):
        return whole, None
    up, core = parts[f"w{number}_a"], parts.get(f"t{number}")
    return _product(up[::-1] if core else up, parts[f"w{number}_b"], core)


def _product(up: Shape, down: Shape, core: Shape | None) -> tuple[Shape, int]:
    if min(len(up), len(down)) < 2:
        raise PartsError
    ranks = prod(up[1:]), down[0]
    if core is None and ranks[0] == ranks[1]:
        return (up[0], *down[1:]), down[0]
    if core is not None and core[:2] == ranks and prod(down[2:]) == 1:
        return (up[0], down[1], *core[2:]), down[0]
    raise PartsError
