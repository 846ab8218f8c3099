"""NumPy arrays and scalars in a pickle, described without NumPy."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any, NamedTuple

from ....core.dtypes import DTYPES
from ....core.tensor_info import TensorInfo
from ...reading.source import Blob, MalformedError
from ...tensors.stored import StoredTensor, as_counts, as_shape
from .byte_strings import as_blob
from .unpickler import as_key
from .values import Placeholder, is_call

_KINDS = {"f": "float", "i": "int", "u": "uint", "c": "complex"}
NUMPY_DTYPES = {"b1": DTYPES["bool"]} | {
    f"{letter}{dtype.itemsize}": dtype
    for letter, kind in _KINDS.items()
    for dtype in DTYPES.values()
    if dtype.name == f"{kind}{8 * dtype.itemsize}"
}


class _Fields(NamedTuple):
    data: Any
    dtype: Placeholder
    shape: Any
    column_major: bool = False
    axes: Any = None  # how to transpose the array once it has its shape


def is_array(value: Any) -> bool:
    """Tell whether a value is a NumPy array, other than one of strings, objects or records."""
    return is_call(value, "numpy", ("_reconstruct", "_frombuffer")) and _may_be_numbers(value)


def is_numpy_scalar(value: Any) -> bool:
    return is_call(value, "numpy", ("scalar",)) and _may_be_numbers(value)


def describe_array(value: Placeholder, pickle: Blob, path: Path) -> StoredTensor:
    """Return the lazy tensor for a value that `is_array` or `is_numpy_scalar`."""
    fields = _fields(value)
    if fields is None:
        raise MalformedError("it is not laid out as a NumPy array is")
    shape = as_shape(fields.shape)
    axes = range(len(shape)) if fields.axes is None else as_counts(fields.axes, "axis order")
    if sorted(axes) != list(range(len(shape))):
        raise MalformedError("its axis order does not fit its shape")
    strides = [math.prod(shape[:i] if fields.column_major else shape[i + 1 :]) for i in axes]
    state = fields.dtype.state  # a version, the byte order, ...
    return StoredTensor(
        TensorInfo(NUMPY_DTYPES[as_key(fields.dtype.args[0])], tuple(shape[i] for i in axes)),
        as_blob(fields.data, pickle, path),
        strides=tuple(strides),
        big_endian=isinstance(state, tuple) and state[1:2] in ((">",), (b">",)),
    )


def _may_be_numbers(value: Placeholder) -> bool:
    """An array in an unknown layout counts, so that it is refused and not passed over."""
    fields = _fields(value)
    return fields is None or as_key(fields.dtype.args[0]) in NUMPY_DTYPES


def _fields(value: Placeholder) -> _Fields | None:
    match value.name, value.args, value.state:
        case "_reconstruct", _, (_, shape, dtype, column_major, data):
            fields = _Fields(data, dtype, shape, bool(column_major))
        case "_frombuffer", (data, dtype, shape, order, *axes), _:
            fields = _Fields(data, dtype, shape, order == "F", axes[0] if axes else None)
        case "scalar", (dtype, data), _:
            fields = _Fields(data, dtype, ())
        case _:
            return None
    return fields if isinstance(fields.dtype, Placeholder) and fields.dtype.args else None
