"""Tensors that lie in files as they are, kept as plain rows until they are asked for.

A large model has a hundred thousand tensors, and making an object for each takes several times as
long as reading its header.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from ...core.tensor_info import TensorInfo
from ..reading.source import Slice, SourceFile
from .lazy import LazyTensor
from .stored import StoredTensor

Row = LazyTensor | tuple[TensorInfo, SourceFile, int]
"""A tensor, or its description, its file and the byte at which it starts."""


class TensorTable(Mapping[str, LazyTensor]):
    def __init__(self, rows: dict[str, Row]) -> None:
        self.rows = rows

    def __getitem__(self, name: str) -> LazyTensor:
        row = self.rows[name]
        if isinstance(row, tuple):
            info, source, start = row
            row = self.rows[name] = StoredTensor(info, Slice(source, start, info.nbytes))
        return row

    def __iter__(self) -> Iterator[str]:
        return iter(self.rows)

    def __len__(self) -> int:
        return len(self.rows)

    def __contains__(self, name: object) -> bool:
        return name in self.rows


def rows_of(tensors: Mapping[str, LazyTensor]) -> Mapping[str, Row]:
    return tensors.rows if isinstance(tensors, TensorTable) else tensors


def infos_of(tensors: Mapping[str, LazyTensor]) -> Iterator[tuple[str, TensorInfo]]:
    """Yield each name and its description, without making any tensor."""
    infos = [row[0] if isinstance(row, tuple) else row.info for row in rows_of(tensors).values()]
    return zip(tensors, infos, strict=True)
