"""Round the chosen weights as they are read, and report the error that this makes."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import fmean

import torch
from torch import Tensor

from ..core.errors import Option, SchemeError
from ..core.progress import Progress, no_progress
from ..core.scheme import Scheme
from ..core.text import counted, format_bytes, printable, quoted
from ..formats.dialects.settings import SECTION
from ..formats.targets.formats import Output
from ..formats.targets.gguf import ALL_FORMATS
from ..formats.targets.layer_choice import Choice
from ..kernels.quantize.encode import CannotEncodeError, encode
from ..kernels.workspace import Workspace
from ..loaders.checkpoint import Checkpoint
from ..loaders.tensors.lazy import Derived, LazyTensor

WORST_SHOWN = 10


@dataclass(frozen=True)
class QuantizeReport:
    format: str
    scheme: str
    plain_bytes: int
    quantized_bytes: int
    errors: tuple[tuple[str, float], ...]
    """Each weight's ‖decoded − original‖ / ‖original‖, worst first."""
    kept: Mapping[str, str]
    """Why each other matrix stays in full precision."""
    notes: tuple[str, ...]
    types: Mapping[str, str] = field(default_factory=dict)
    """Each weight's block type, in a GGUF."""
    sampled: int = 0
    """How many of the errors were measured on a sample of the weight."""

    @property
    def total_error(self) -> float:
        """The root mean square of the weights' errors."""
        return math.sqrt(fmean(error**2 for _, error in self.errors))

    def __str__(self) -> str:
        sizes = f"{format_bytes(self.plain_bytes)} became {format_bytes(self.quantized_bytes)}"
        weights = counted(len(self.errors), "weight")
        lines = [f"Quantized {weights} to {self.format} ({self.scheme}): {sizes}."]
        lines.append(f"Relative error{' in samples' * bool(self.sampled)}, worst first:")
        lines += [f"{error:8.2%}  {printable(name)}" for name, error in self.errors[:WORST_SHOWN]]
        if rest := self.errors[WORST_SHOWN:]:
            lines.append(f"{rest[-1][1]:8.2%}  at best, in {len(rest):,} more")
        lines.append(f"{self.total_error:8.2%}  in all (root mean square)")
        if self.kept:
            reasons = (f"{n:,} ({reason})" for reason, n in Counter(self.kept.values()).items())
            lines.append(f"Kept in full precision: {', '.join(reasons)}.")
        return "\n".join((*lines, *self.notes))

    def to_json(self) -> dict[str, object]:
        return {
            "format": self.format,
            "scheme": self.scheme,
            "plain_bytes": self.plain_bytes,
            "quantized_bytes": self.quantized_bytes,
            "layers": [
                {"name": name, "relative_error": error, "type": self.types.get(name)}
                for name, error in self.errors
            ],
            "total_error": self.total_error,
            "sampled": self.sampled,
            "kept": dict(self.kept),
            "notes": list(self.notes),
        }


class Quantizer:
    """Rounds the weights of one view as they are read, and remembers each one's error."""

    def __init__(
        self,
        source: Checkpoint,
        format: str,
        choice: Choice,
        workspace: Workspace,
        schemes: Mapping[str, Scheme] | None = None,
    ) -> None:
        """`schemes` has the layers that are quantized, if they do not all share the choice's."""
        self.errors: dict[str, float] = {}
        self._source, self._format = source, format
        self._choice, self._workspace = choice, workspace
        self._schemes = schemes or dict.fromkeys(choice.quantized, choice.scheme)
        self._outputs = {
            name: ALL_FORMATS[format].outputs(name, source.info(name), scheme)
            for name, scheme in self._schemes.items()
        }
        self._unread: dict[str, Tensor] = {}  # of the last weight, whose outputs are made together
        self.view = self._make_view()

    def report(self, progress: Progress = no_progress) -> QuantizeReport:
        """Report on every weight. Those that were not read yet are quantized now, to measure."""
        unmeasured = [name for name in self._outputs if name not in self.errors]
        for done, name in enumerate(unmeasured, 1):
            self._round(name)
            progress(done / len(unmeasured))
        return self._report_of(self.errors)

    def _report_of(self, errors: Mapping[str, float]) -> QuantizeReport:
        return QuantizeReport(
            self._format,
            str(self._choice.scheme),
            self._source.nbytes,
            self.view.nbytes,
            tuple(sorted(errors.items(), key=lambda item: (-item[1], item[0]))),
            self._choice.kept,
            (*self._choice.notes, *self._workspace.notes),
        )

    def _make_view(self) -> Checkpoint:
        source, scheme = self._source, self._choice.scheme
        tensors: dict[str, LazyTensor] = {}
        for name in source:
            for output in self._outputs.get(name, ()):
                tensors[output.name] = Derived(output.info, partial(self._read, name, output))
            if name not in self._outputs:
                tensors[name] = source.tensors[name]
        section = ALL_FORMATS[self._format].config(scheme, self._choice.ignore_patterns)
        config = source.config if section is None else {**source.config, SECTION: section}
        return replace(
            source, tensors=tensors, config=config, recipe=(*source.recipe, repr(scheme))
        )

    def _read(self, name: str, output: Output) -> Tensor:
        if isinstance(output.content, bytes):
            dtype = getattr(torch, output.info.dtype.name)
            return torch.frombuffer(bytearray(output.content), dtype=dtype)
        if output.name not in self._unread:
            self._unread.clear()
            self._unread.update(self._round(name))
        return self._unread.pop(output.name)

    def _round(self, name: str) -> dict[str, Tensor]:
        """Return a weight's parts by their stored names."""
        outputs = {o.content: o for o in self._outputs[name] if isinstance(o.content, str)}
        scales = outputs.get("scales")
        scale_dtype = getattr(torch, scales.info.dtype.name) if scales else torch.float32
        weight = self._source[name]
        with encoding(self._source, name):
            matrices = [
                encode(matrix, self._schemes[name], self._workspace, scale_dtype)
                for matrix in weight.view(-1, *weight.shape[-2:])
            ]
        del weight
        norm = sum(matrix.squared_norm for matrix in matrices)
        self.errors[name] = math.sqrt(sum(m.squared_error for m in matrices) / (norm or 1))
        return {
            output.name: _joined([matrix.parts[role] for matrix in matrices], output)
            for role, output in outputs.items()
        }


@contextmanager
def encoding(source: Checkpoint, name: str) -> Iterator[None]:
    """Name the file and the weight whose values cannot be encoded."""
    try:
        yield
    except CannotEncodeError as error:
        raise SchemeError(
            source.path,
            f"{quoted(name)} holds {error}, so it cannot be quantized.",
            "Repair the checkpoint.",
            Option("ignore", "Or keep the layer as it is with {}."),
        ) from None


def _joined(parts: list[Tensor], output: Output) -> Tensor:
    whole = parts[0] if len(parts) == 1 else torch.stack(parts)
    return whole.reshape(output.info.shape).view(getattr(torch, output.info.dtype.name))
