"""What ComfyUI finds in a packed layer's `weight`.

It has the plain weight's shape and dtype, which detection reads, and the packed size, which the
memory manager counts. It stays packed when it is moved. Any other use gets the decoded values with
their patches, so code that reads a layer's weight directly is right without knowing of this.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from ....core.errors import WeightsmithError
from ..load_check import USE_DEQUANTIZE
from .weight import HeldWeight, Piece

NEEDS_NO_VALUES = {
    *("__get__", "__set__", "__len__", "size", "dim", "ndimension", "numel", "nelement", "stride"),
    *("element_size", "is_floating_point", "is_complex", "is_contiguous", "is_inference"),
    *("is_pinned", "requires_grad_"),
}
NEEDS_MEMORY = {"data_ptr", "storage", "untyped_storage"}
WRITES = {"__setitem__", "__iadd__", "__isub__", "__imul__", "__itruediv__", "__idiv__"}


class PackedTensor(Tensor):
    held: HeldWeight

    def __new__(cls, held: HeldWeight, dtype: torch.dtype) -> PackedTensor:
        shape = held.patched_shape
        tensor: Any = Tensor._make_wrapper_subclass(cls, shape, dtype=dtype, device=held.device)
        tensor.held = held
        return tensor  # type: ignore[no-any-return]

    @classmethod
    def of(cls, pieces: Sequence[Piece], dtype: torch.dtype) -> PackedTensor:
        """Join pieces along their rows."""
        return cls(HeldWeight.of(pieces), dtype)

    def plain(self) -> Tensor:
        return self.held.values(self.dtype)

    @property
    def nbytes(self) -> int:  # type: ignore[override]
        return self.held.nbytes

    def detach(self, **_: Any) -> PackedTensor:
        return PackedTensor(self.held, self.dtype)

    clone = detach  # nothing that it holds is ever changed
    data = property(detach)

    def __deepcopy__(self, memo: object) -> Tensor:
        is_parameter = isinstance(self, torch.nn.Parameter)
        return torch.nn.Parameter(self, requires_grad=False) if is_parameter else self.detach()

    def to(self, *arguments: Any, copy: bool = False, **options: Any) -> Tensor:
        """Stay packed, unless a copy is asked for: ComfyUI does that in order to write to it."""
        options.pop("memory_format", None)
        like = torch.empty(0, dtype=self.dtype, device=self.device).to(*arguments, **options)
        moved = PackedTensor(self.held.to(like.device), like.dtype)
        return moved.plain() if copy else moved

    @classmethod
    def __torch_function__(
        cls, function: Callable[..., Any], types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        name, options = function.__name__, options or {}
        first = arguments[0] if arguments else options.get("tensor")
        if name in NEEDS_NO_VALUES:
            with torch._C.DisableTorchFunctionSubclass():
                return function(*arguments, **options)
        if name == "_has_compatible_shallow_copy_type":
            return False  # so that Module.to makes a new parameter: `.data =` would miss `held`
        if name == "cat" and options.get("dim", (*arguments, 0)[1]) == 0:
            return joined(first)
        if name == "empty_like":
            first = torch.empty((), dtype=first.dtype, device=first.device).expand(first.shape)
            return function(first, **options)
        writes = name in WRITES or (name.endswith("_") and not name.endswith("__"))
        if isinstance(first, cls) and writes and not first.held.pieces:
            return first  # a network sets starting values in a layer that is yet to be loaded
        if isinstance(first, cls) and (writes or name in NEEDS_MEMORY):
            raise WeightsmithError(
                "This node changes or saves a model's weights directly, and they are packed.",
                USE_DEQUANTIZE.replace("this one", "To Model or To Clip"),
            )
        if name == "copy_":  # fewer bytes travel if it is decoded where it goes
            arguments = first, arguments[1].to(first.device, first.dtype), *arguments[2:]
        return cls.__torch_dispatch__(function, types, arguments, options)

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, function: Callable[..., Any], types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        arguments, options = tree_map_only(cls, cls.plain, (arguments, options or {}))
        return function(*arguments, **options)


def joined(tensors: Sequence[Tensor]) -> Tensor:
    """Join tensors along their rows, and keep packed what is."""
    packed = [tensor for tensor in tensors if isinstance(tensor, PackedTensor)]
    if not packed:
        return torch.cat(list(tensors))
    return PackedTensor.of([p for tensor in tensors for p in _pieces(tensor)], packed[0].dtype)


def _pieces(tensor: Tensor) -> Sequence[Piece]:
    if not isinstance(tensor, PackedTensor):
        return [tensor]
    held = tensor.held
    return [tensor.plain()] if held.patches or held.low_rank or not held.pieces else held.pieces
