"""What a dialect finds, and the checks with which it gathers one weight's parts."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ...core.errors import Option, SchemeError
from ...core.scheme import WHOLE, Scheme
from ...core.tensor_info import Shape, TensorInfo
from ...core.text import printable, quoted
from ...core.values import as_integer
from ...loaders.checkpoint import Checkpoint
from ...loaders.config import MAX_COUNT
from ...loaders.reading.json_files import parse_object
from ...loaders.reading.source import reading

SUPPORTED = (
    "compressed-tensors (int1 to int8, FP8, NVFP4, MXFP4, MXFP8), fine-grained FP8, ComfyUI's "
    "formats, GPTQ, AWQ (gemm, gemv), bitsandbytes (NF4, FP4, int8), gpt-oss MXFP4, ModelOpt (FP8, "
    "NVFP4) and GGUF (Q4_0 to Q8_0, the K, IQ and TQ types, MXFP4, NVFP4)"
)
FLOATS = ("float32", "bfloat16", "float16", "float64")
FP8 = ("float8_e4m3fn", "float8_e5m2")
E4M3_BYTES = ("float8_e4m3fn", "uint8")
E8M0_BYTES = ("float8_e8m0fnu", "uint8")
BYTES = ("uint8", "int8")
SCALAR: tuple[Shape, ...] = ((), (1,), (1, 1))
SMOOTHING = "pre_quant_scale"  # multiplies a layer's input, and so the weight's columns
INFERRED = "inferred from the scales"  # the dialect of a layer whose format is stated nowhere
MAX_MARKER_BYTES = 65_536

# How a quantized layer's inputs and outputs are scaled, which means nothing to a plain one.
ACTIVATION_TENSORS = (
    "input_scale",
    "input_zero_point",
    "input_global_scale",
    "output_scale",
    "output_zero_point",
    "activation_scale",
    "scale_input",
    "qscale_act",
)


@dataclass(frozen=True)
class QuantizedWeight:
    """A plain weight's name and shape, and the stored tensors that it is decoded from."""

    name: str
    shape: Shape
    dialect: str
    scheme: Scheme
    parts: Mapping[str, str]
    """Tensor names by role; `core.scheme` lists the roles."""
    helpers: tuple[str, ...] = ()
    """Markers and activation scales, which go when the weight is decoded."""

    @property
    def module(self) -> str:
        return self.name.removesuffix(".weight")

    @property
    def stored_names(self) -> tuple[str, ...]:
        return *self.parts.values(), *self.helpers


@dataclass
class Layer:
    """Gathers the tensors of the weight `name`, each given by what follows `stem` in its name."""

    checkpoint: Checkpoint
    dialect: str
    name: str
    stem: str
    parts: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of_module(cls, checkpoint: Checkpoint, dialect: str, module: str) -> Layer:
        stem = f"{module}." if module else ""
        return cls(checkpoint, dialect, f"{stem}weight", stem)

    @classmethod
    def of_weight(cls, checkpoint: Checkpoint, dialect: str, name: str) -> Layer:
        return cls(checkpoint, dialect, name, name[: name.rfind(".") + 1])

    @property
    def leaf(self) -> str:
        return self.name.removeprefix(self.stem)

    def has(self, suffix: str) -> bool:
        return self.stem + suffix in self.checkpoint

    def info(self, suffix: str) -> TensorInfo:
        if not self.has(suffix):
            raise self.error(f"its {printable(self.stem + suffix)} is missing")
        return self.checkpoint.info(self.stem + suffix)

    def take(
        self, role: str, suffix: str, dtypes: Collection[str], shapes: Sequence[Shape] = ()
    ) -> TensorInfo:
        """Take a part that has one of `dtypes` and, if any are given, one of `shapes`."""
        info = self.info(suffix)
        if info.dtype.name not in dtypes:
            raise self.error(f"its {suffix} is {info.dtype}, not {' or '.join(dtypes)}")
        if shapes and info.shape not in shapes:
            raise self.error(f"its {suffix} has shape {list(info.shape)}, not {list(shapes[0])}")
        self.parts[role] = self.stem + suffix
        return info

    def take_codes(self, suffix: str, dtypes: Collection[str], *, stacked: bool = True) -> Shape:
        """Take the codes, a matrix or a stack of them, and return their stored shape."""
        shape = self.take("codes", suffix, dtypes).shape
        if len(shape) < 2 or 0 in shape or (len(shape) > 2 and not stacked):
            raise self.error(f"its {suffix} has shape {list(shape)}, which is not a matrix")
        return shape

    def take_scales(
        self, suffix: str, shape: Shape, group: tuple[int, int], dtypes: Collection[str] = FLOATS
    ) -> None:
        self.take("scales", suffix, dtypes, grid_shapes(shape, group))

    def take_factor(self, role: str, suffix: str, shape: Shape) -> None:
        """Take one number for the whole weight, or one for each matrix of a stack."""
        self.take(role, suffix, FLOATS, grid_shapes(shape, (WHOLE, WHOLE)))

    def read_json(self, suffix: str) -> dict[str, Any]:
        """Read a marker: JSON kept in a tensor of bytes."""
        if self.info(suffix).nbytes > MAX_MARKER_BYTES:
            raise self.error(f"its {suffix} is over the limit of {MAX_MARKER_BYTES:,} bytes")
        with reading(self.checkpoint.path):
            return parse_object(self.read_bytes(suffix), f"marker {quoted(self.stem + suffix)}")

    def read_bytes(self, suffix: str) -> bytes:
        return bytes(self.checkpoint.tensors[self.stem + suffix].read_bytes())

    def size(self, value: Any, what: str) -> int:
        """Check a size from a config or a marker."""
        if (size := as_integer(value)) is None or not 0 < size <= MAX_COUNT:
            raise self.error(f"its {what} is {printable(str(value))}, not a positive whole number")
        return size

    def group_size(self, value: Any) -> int:
        """Check a group's size, which is -1 for a whole row."""
        return WHOLE if as_integer(value) == -1 else self.size(value, "group_size")

    def sizes(self, values: Any, what: str, count: int | None = None) -> Shape:
        if not isinstance(values, (list, tuple)) or count not in (None, len(values)):
            raise self.error(f"its {what} is {printable(str(values))}, not a list of sizes")
        return tuple(self.size(value, what) for value in values)

    def found(self, shape: Shape, scheme: Scheme, *helpers: str) -> QuantizedWeight:
        if self.has(SMOOTHING):
            if len(shape) != 2 or scheme.transposed or scheme.scale_layout == "flat":
                raise unsupported(self.checkpoint, f"{SMOOTHING} in this layout", self.name)
            self.take("column_scales", SMOOTHING, FLOATS, [shape[1:]])
        present = [self.stem + name for name in (*helpers, *ACTIVATION_TENSORS) if self.has(name)]
        return QuantizedWeight(self.name, shape, self.dialect, scheme, self.parts, tuple(present))

    def error(self, problem: str) -> SchemeError:
        return SchemeError(
            self.checkpoint.path,
            f"cannot decode {quoted(self.name)} as {self.dialect}: {problem}.",
            "Check that every shard is there and that the config is this model's.",
            Option("ignore", "Or leave the layer alone with {}."),
        )


def unsupported(checkpoint: Checkpoint, what: str, weight: str = "") -> SchemeError:
    subject = quoted(weight) if weight else "it"
    return SchemeError(
        checkpoint.path,
        f"{subject} is quantized with {printable(what)}, which is not supported.",
        f"Use a release of the model in one of these: {SUPPORTED}.",
    )


def grid_shapes(shape: Shape, group: tuple[int, int]) -> list[Shape]:
    """Return the shapes in which one number per group of a weight can be stored."""
    *stack, rows, columns = shape
    down, across = ceil_div(rows, group[0] or rows), ceil_div(columns, group[1] or columns)
    shapes = [(*stack, down, across)]
    if group[1] == WHOLE:
        shapes.append((*stack, down))
    return [*shapes, tuple(stack), *SCALAR] if group == (WHOLE, WHOLE) else shapes


def widened(shape: Shape, factor: int) -> Shape:
    """Return the shape of a weight whose stored columns each hold `factor` values."""
    return (*shape[:-1], shape[-1] * factor)


def modules_with(checkpoint: Checkpoint, *leaves: str) -> list[str]:
    """Name the modules that have a tensor with one of these last levels."""
    splits = (name.rpartition(".") for name in checkpoint)
    return list(dict.fromkeys(module for module, _, leaf in splits if leaf in leaves))


def fp8_tensors(checkpoint: Checkpoint) -> list[str]:
    """Name the FP8 tensors that are not themselves some weight's scales."""
    names = (name for name in checkpoint if checkpoint.info(name).dtype.name in FP8)
    return [name for name in names if not name.endswith(("_scale", "_scale_inv", "scaled_fp8"))]


def fp8_scheme(info: TensorInfo, **options: Any) -> Scheme:
    return Scheme("e4m3" if info.dtype.name == "float8_e4m3fn" else "e5m2", 8, **options)


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)
