"""Find each tensor's partner: by name, then by shape and content, and last as a tied copy."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from ...core.progress import Progress
from ...core.tensor_info import Shape
from ...formats.lora.base_model import EMBEDDINGS
from ...formats.names.matching import match_names
from ...loaders.tensors.lazy import LazyTensor
from .measure import Array, widened
from .report import BY_CONTENT, BY_NAME, TIED
from .runs import runs

Tensors = Mapping[str, LazyTensor]

SAMPLE_VALUES = 1024
GLANCE_VALUES, SHORTLIST = 32, 16  # experts come in thousands: only the likeliest get a full look
FEWEST_TO_RESEMBLE = 16  # fewer values can be close by chance, so they must be equal
MOST_DISTANCE = 0.5  # in units of a sample's spread; unrelated samples are 1.4 apart
VOCABULARY_MODULES = (*EMBEDDINGS, "lm_head", "token_embd", "output", "decoder")


@dataclass(frozen=True)
class Pair:
    a: str
    b: str
    found_by: str


def pair_up(a: Tensors, b: Tensors, progress: Progress) -> list[Pair]:
    """Return the pairs. Only a tied tensor is in more than one."""
    shapes = ({name: tensor.info.shape for name, tensor in side.items()} for side in (a, b))
    pairs = [Pair(*names, BY_NAME) for names in match_names(*shapes).pairs.items()]

    def left_over() -> tuple[set[str], set[str]]:
        return a.keys() - {pair.a for pair in pairs}, b.keys() - {pair.b for pair in pairs}

    left_a, left_b = left_over()
    pairs += [Pair(x, y, BY_CONTENT) for x, y in _resembling(a, left_a, b, left_b, progress)]
    left_a, left_b = left_over()
    for name in _vocabulary(left_a):
        found = _resembling(a, [name], b, _vocabulary(b.keys() - left_b), progress)
        pairs += [Pair(x, y, TIED) for x, y in found]
    for name in _vocabulary(left_b):
        found = _resembling(a, _vocabulary(a.keys() - left_a), b, [name], progress)
        pairs += [Pair(x, y, TIED) for x, y in found]
    return pairs


def _vocabulary(names: Iterable[str]) -> list[str]:
    endings = tuple(f".{module}.weight" for module in VOCABULARY_MODULES)
    return sorted(name for name in names if f".{name}".endswith(endings))


def _resembling(
    a: Tensors, names_a: Iterable[str], b: Tensors, names_b: Iterable[str], progress: Progress
) -> Iterator[tuple[str, str]]:
    groups_a, groups_b = _by_shape(a, names_a), _by_shape(b, names_b)
    for shape, ours in groups_a.items():
        if (theirs := groups_b.get(shape)) and 0 not in shape:
            samples = _samples(a, ours, progress), _samples(b, theirs, progress)
            yield from ((ours[x], theirs[y]) for x, y in _nearest(*samples))


def _by_shape(tensors: Tensors, names: Iterable[str]) -> dict[Shape, list[str]]:
    """Group names in the order of their layers, which decides between tensors that are equal."""
    groups = defaultdict(list)
    for name in sorted(names, key=lambda name: re.sub(r"\d+", lambda n: n[0].zfill(9), name)):
        groups[tensors[name].info.shape].append(name)
    return groups


def _samples(tensors: Tensors, names: list[str], progress: Progress) -> Array:
    """Return each tensor's first values as a row."""
    rows = []
    for name in names:
        progress(0)
        values, low = widened(next(runs(tensors[name], SAMPLE_VALUES)))
        rows.append(np.where(np.isfinite(values), values if low is None else values + low, 0))
    return np.stack(rows)


def _nearest(ours: Array, theirs: Array) -> Iterator[tuple[int, int]]:
    """Pair rows that resemble each other, the closest first."""
    is_taken = np.zeros(len(theirs), bool)
    step = max(1, ours.shape[1] // GLANCE_VALUES)
    glances = theirs[:, ::step].copy()

    @np.errstate(over="ignore", invalid="ignore")
    def best(row: int) -> tuple[float, int]:
        sample = ours[row]
        rough = np.where(is_taken, np.inf, np.linalg.norm(glances - sample[::step], axis=1))
        few = np.argsort(rough, kind="stable")[:SHORTLIST]
        distances = np.where(is_taken[few], np.inf, np.linalg.norm(theirs[few] - sample, axis=1))
        spread = np.linalg.norm(sample - sample.mean()) if len(sample) >= FEWEST_TO_RESEMBLE else 0
        nearest = int(distances.argmin())
        is_close = distances[nearest] <= MOST_DISTANCE * spread
        return float(distances[nearest]) if is_close else np.inf, int(few[nearest])

    for distance, partner, row in sorted((*best(row), row) for row in range(len(ours))):
        again, free = best(row) if is_taken[partner] else (distance, partner)
        if again < np.inf:
            is_taken[free] = True
            yield row, free
