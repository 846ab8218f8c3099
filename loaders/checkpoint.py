"""The one view of a model's weights that everything above the loaders works with."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..core.tensor_info import Shape, TensorInfo
from .reading.file_system import DISK, FileSystem
from .tensors.lazy import LazyTensor
from .tensors.table import infos_of

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Section:
    """A part of a training pickle that was not taken as the weights, such as optimizer state."""

    name: str
    tensor_count: int
    nbytes: int
    is_optimizer: bool = field(default=False, compare=False)


@dataclass(frozen=True, eq=False, repr=False)
class Checkpoint(Mapping[str, "Tensor"]):
    """A read-only mapping from name to tensor that reads a tensor each time it is asked for.

    It holds no tensor and no open file, so it is cheap to keep.
    """

    path: Path
    format: str
    tensors: Mapping[str, LazyTensor]
    files: tuple[Path, ...]
    """Every file that the checkpoint was made from."""
    metadata: Mapping[str, str] = field(default_factory=dict)
    config: Mapping[str, Any] = field(default_factory=dict)
    side_files: tuple[Path, ...] = ()
    """What else a model folder holds, such as a tokenizer."""
    other_sections: tuple[Section, ...] = ()
    notes: tuple[str, ...] = ()
    """Sentences on what was chosen, renamed or left out."""
    recipe: tuple[str, ...] = ()
    """What was done to the files' values, in enough detail to tell two results apart."""
    pickle_classes: tuple[str, ...] = ()
    """The classes and functions that its pickles name. None of them was imported."""
    file_system: FileSystem = DISK
    """Where the side files are read from."""

    # Mapping's own equality would read every tensor of both sides.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __getitem__(self, name: str) -> Tensor:
        return self.tensors[name].read()

    def __iter__(self) -> Iterator[str]:
        return iter(self.tensors)

    def __len__(self) -> int:
        return len(self.tensors)

    def __contains__(self, name: object) -> bool:
        return name in self.tensors

    def __repr__(self) -> str:
        return f"<Checkpoint {str(self.path)!r}: {self.format}, {len(self)} tensors>"

    def info(self, name: str) -> TensorInfo:
        """Return a tensor's dtype, shape and size without reading it."""
        return self.tensors[name].info

    @property
    def shapes(self) -> dict[str, Shape]:
        return {name: info.shape for name, info in infos_of(self.tensors)}

    @property
    def nbytes(self) -> int:
        return sum(info.nbytes for _, info in infos_of(self.tensors))

    def renamed(self, new_names: Mapping[str, str]) -> Checkpoint:
        """Return a view of only the tensors in `new_names`, which maps old names to new."""
        return replace(self, tensors={new: self.tensors[old] for old, new in new_names.items()})

    def without(self, names: Container[str]) -> Checkpoint:
        """Return a view of the other tensors."""
        return self.renamed({name: name for name in self if name not in names})

    def under(self, prefix: str) -> Checkpoint:
        """Return a view of the tensors whose names start with `prefix`, without it."""
        return self.renamed(
            {name: name.removeprefix(prefix) for name in self if name.startswith(prefix)}
        )

    def noting(self, *notes: str) -> Checkpoint:
        """Return the same checkpoint with further notes."""
        return replace(self, notes=(*self.notes, *notes))
