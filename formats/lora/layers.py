"""The rows of a base model's tensors that one update belongs on."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

from ...core.tensor_info import Shape
from ...core.text import examples, printable
from .adapter import COMPUTED, Update
from .paths import layer_path
from .shapes import is_same_layer
from .translations import PIECES, Translation, original, translations

_LEAF = re.compile(r"(?:\.|(?<=in_proj)_)(weight|bias|scale)$")


@dataclass(frozen=True)
class Place:
    """Row `start + i` of a tensor gets row `(shift + i) % rows` of an update, for `size` rows."""

    name: str
    start: int
    size: int
    shift: int = 0
    is_transposed: bool = False
    """Whether these are the tensor's columns."""


@dataclass(frozen=True)
class Misfit:
    """The base has the layer, but the update cannot go on it."""

    problem: str


Found = tuple[Place, ...] | Misfit | None
Key = tuple[str, bool]
"""A path, and whether its bias is meant."""


def place_on(
    update: Update,
    name: str,
    shape: Shape,
    window: tuple[int, int] | None = None,
    is_swapped: bool = False,
) -> tuple[Place] | Misfit:
    """Put a whole update on a tensor, or on the rows from a start and of a number."""
    is_transposed = update.is_transposed != name.endswith("text_projection")  # OpenCLIP's
    own = shape[::-1] if is_transposed else shape or (1,)
    start, size = window or (0, own[0])
    wanted = (size, *own[1:]) if update.kind in COMPUTED else (size,)
    if start + size > own[0] or not is_same_layer(update.shape or (1,), wanted):
        where = f"its part of {printable(name)}" if window else printable(name)
        return Misfit(f"{where} is {[size, *own[1:]]}, not {list(update.shape)}")
    return (Place(name, start, size, size // 2 * is_swapped, is_transposed),)


class Layers:
    """The tensors of one network in a base model, by their paths."""

    def __init__(self) -> None:
        self.shapes: dict[str, Shape] = {}
        self._names: dict[Key, list[str]] = defaultdict(list)
        self._indexes: dict[Translation, dict[Key, dict[str, tuple[str, bool]]]] = {}

    @classmethod
    def by_part(cls, shapes: Mapping[str, Shape]) -> dict[str, Layers]:
        parts: dict[str, Layers] = defaultdict(cls)
        for name, shape in shapes.items():
            leaf = _LEAF.search(name)
            part, path = layer_path(name[: leaf.start()] if leaf else name)
            parts[part].shapes[name] = shape
            parts[part]._names[path, bool(leaf and leaf[1] == "bias")].append(name)
        return dict(parts)

    @cached_property
    def weights(self) -> dict[str, Shape]:
        """By path."""
        return {
            path: self.shapes[n[0]] for (path, is_bias), n in self._names.items() if not is_bias
        }

    @cached_property
    def translations(self) -> list[Translation]:
        return translations(self.weights)

    def find(self, update: Update, path: str, translation: Translation) -> Found:
        if (path, update.is_bias) in self._names:
            return self._place(update, path)
        fused, pieces, is_swapped = original(path, translation)
        held = self._index(translation).get((fused, update.is_bias), {})
        if pieces in held:
            own, is_own_swapped = held[pieces]
            rows, *columns = self.weights.get(own) or (0,)
            has_two_halves = columns[:1] == [rows / 2]
            return self._place(update, own, None, is_swapped != is_own_swapped and has_two_halves)
        if "" in held and len(shape := self.weights.get(held[""][0], ())) == 2:
            return self._place(update, held[""][0], _window(pieces, shape, fused))
        wanted = pieces or (PIECES if fused.endswith("linear1") else PIECES[:3])
        if set(wanted) <= set(held):
            return self._split(update, [held[piece][0] for piece in wanted])
        return None

    def _index(self, translation: Translation) -> dict[Key, dict[str, tuple[str, bool]]]:
        if translation not in self._indexes:
            index = self._indexes[translation] = defaultdict(dict)
            for path, is_bias in self._names:
                fused, pieces, is_swapped = original(path, translation)
                index[fused, is_bias][pieces] = path, is_swapped
        return self._indexes[translation]

    def _place(
        self,
        update: Update,
        path: str,
        window: tuple[int, int] | None = None,
        is_swapped: bool = False,
    ) -> Found:
        name, *others = names = self._names[path, update.is_bias]
        if others:
            return Misfit(f"it is unclear whether {printable(update.label)} is {examples(names)}")
        return place_on(update, name, self.shapes[name], window, is_swapped)

    def _split(self, update: Update, paths: list[str]) -> Found:
        """Share an update for a fused layer among the base's separate ones."""
        names = [name for path in paths for name in self._names[path, update.is_bias]]
        shapes = [self.shapes[name] or (1,) for name in names]
        *shifts, rows = accumulate((shape[0] for shape in shapes), initial=0)
        if update.kind not in COMPUTED or update.has_column_magnitudes:
            return Misfit(f"{printable(update.label)} cannot be split among {examples(names)}")
        if not all(is_same_layer(update.shape, (rows, *shape[1:])) for shape in shapes):
            found = [rows, *shapes[0][1:]]
            return Misfit(f"{examples(names)} together are {found}, not {list(update.shape)}")
        places = zip(names, shapes, shifts, strict=True)
        return tuple(Place(name, 0, shape[0], shift) for name, shape, shift in places)


def _window(pieces: str, shape: Shape, fused: str) -> tuple[int, int]:
    """A query has as many rows as inputs. Keys and values share the rest, or are as large."""
    rows, width = shape
    shared = width if fused.endswith("linear1") else (rows - width) // 2
    edges = (0, width, width + shared, width + 2 * shared, rows)
    start = edges[PIECES.index(pieces[0])]
    return start, edges[PIECES.index(pieces[-1]) + 1] - start
