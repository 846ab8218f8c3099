"""Recognise the calls that would have built a tensor, and describe the result."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ....core.dtypes import DTYPES, DType
from ....core.tensor_info import TensorInfo
from ....core.text import quoted
from ...reading.source import Blob, MalformedError, RefusedError, about_tensor
from ...tensors.stored import StoredTensor, as_count, as_counts, as_shape, check_expansion
from .arrays import describe_array, is_array, is_numpy_scalar
from .byte_strings import as_blob, read_head
from .storages import StorageReference, read_legacy
from .unpickler import unpickle
from .values import Global, PersistentId, Placeholder, is_call

MAX_WRAPPERS = 8  # a parameter around a subclass around a tensor is three
EMBEDDED_HEAD_BYTES = 1_024  # the pickles in front of an embedded storage take about 270

_TO_DENSE = "Convert it to a plain dense tensor and save it again."
REFUSED_TENSORS = {
    "_rebuild_meta_tensor_no_storage": (
        "it was saved from the meta device and has no data.",
        "Load the weights, then save again.",
    ),
    "_rebuild_sparse_tensor": ("it is sparse.", _TO_DENSE),
    "_rebuild_nested_tensor": ("it is a nested tensor.", _TO_DENSE),
    "_rebuild_qtensor": ("it is one of torch's quantized tensors.", _TO_DENSE),
    "_rebuild_wrapper_subclass": ("it is a tensor subclass (DTensor, torchao).", _TO_DENSE),
}
DEVICE_TENSORS = (
    "_rebuild_device_tensor_from_cpu_tensor",
    "_rebuild_device_tensor_from_numpy",
    "_rebuild_xla_tensor",
)


def is_tensor(value: object) -> bool:
    """Tell whether a value is a torch tensor or a NumPy array of numbers."""
    return is_call(value, "torch", ("_rebuild_",)) or is_array(value)


@dataclass(frozen=True)
class TensorReader:
    """Describes the tensors of one pickle, given the storages that came with it."""

    path: Path
    pickle: Blob
    storages: Mapping[Any, Blob] = field(default_factory=dict)
    big_endian: bool = False

    def describe_all(self, values: Mapping[str, Placeholder]) -> dict[str, StoredTensor]:
        tensors = {}
        for name, value in values.items():
            with about_tensor(name):
                tensors[name] = self.describe(value)
        check_expansion(tensors.values())
        return tensors

    def describe(self, value: Placeholder) -> StoredTensor:
        """Return the lazy tensor for a value that `is_tensor` or `is_numpy_scalar`."""
        value, wanted_dtype = _unwrap(value)
        match value.name, value.args:
            case "_rebuild_tensor", (storage, offset, shape, strides):
                tensor = self._view(storage, offset, shape, strides, None, [])
            case "_rebuild_tensor_v2", (storage, offset, shape, strides, _, _, *flags):
                tensor = self._view(storage, offset, shape, strides, None, flags)
            case "_rebuild_tensor_v3", (storage, offset, shape, strides, _, _, dtype, *flags):
                tensor = self._view(storage, offset, shape, strides, _dtype(dtype), flags)
            case name, _ if name in REFUSED_TENSORS:
                raise RefusedError(*REFUSED_TENSORS[name])
            case _ if is_array(value) or is_numpy_scalar(value):
                tensor = describe_array(value, self.pickle, self.path)
            case name, _:
                raise RefusedError(f"it is built by {quoted(name)} in an unknown way.", _TO_DENSE)
        if wanted_dtype not in (None, tensor.info.dtype):
            raise RefusedError(f"it is {wanted_dtype} stored as {tensor.info.dtype}.", _TO_DENSE)
        tensor.check_bounds()
        return tensor

    def _view(
        self, storage: Any, offset: Any, shape: Any, strides: Any, dtype: DType | None, flags: Any
    ) -> StoredTensor:
        storage_dtype, blob = self._storage(storage)
        info = TensorInfo(dtype or storage_dtype, as_shape(shape))
        steps = as_counts(strides, "stride")
        if len(steps) != len(info.shape):
            raise MalformedError(f"it has {len(info.shape)} dimensions and {len(steps)} strides")
        lazy_bits = flags[0] if flags and isinstance(flags[0], dict) else {}
        return StoredTensor(
            info,
            blob,
            as_count(offset, "offset"),
            steps,
            big_endian=self.big_endian,
            conjugate=bool(lazy_bits.get("conj")),
            negate=bool(lazy_bits.get("neg")),
        )

    def _storage(self, storage: Any) -> tuple[DType, Blob]:
        storages = self.storages
        match storage:
            case Placeholder(name="_load_from_bytes", args=(data,)):
                # pickle.dump writes each storage as a little legacy file of its own.
                whole = as_blob(data, self.pickle, self.path)
                head = read_head(whole, EMBEDDED_HEAD_BYTES)
                saved, storages = read_legacy(head, whole, unpickle(head).end)
                storage = saved.value
        if not isinstance(storage, PersistentId):
            raise MalformedError("it has no storage")
        reference = StorageReference.parse(storage)
        return reference.dtype, reference.find(storages)


def _unwrap(value: Placeholder) -> tuple[Placeholder, DType | None]:
    """Strip parameters and subclasses. Also return the dtype that a wrapper asks for, if any."""
    wanted_dtype = None
    for _ in range(MAX_WRAPPERS):
        match value.name, value.args:
            case "_rebuild_parameter" | "_rebuild_parameter_with_state", (Placeholder(), *_):
                value = value.args[0]
            case "_rebuild_from_type" | "_rebuild_from_type_v2", (build, _, tuple(args), _):
                value = Placeholder(build, args)
            case name, (Placeholder() as cpu_copy, dtype, _, _) if name in DEVICE_TENSORS:
                value, wanted_dtype = cpu_copy, _dtype(dtype)
            case _:
                return value, wanted_dtype
    raise MalformedError(f"it is wrapped more than {MAX_WRAPPERS} times")


def _dtype(value: Any) -> DType:
    name = value.name if isinstance(value, Global) else ""
    if name not in DTYPES:
        raise RefusedError(
            f"its dtype {quoted(name)} is not supported.", "Cast it and save it again."
        )
    return DTYPES[name]
