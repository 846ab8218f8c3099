"""A diffusion model as a lazy view of GGUF's blocks, of fixed types or chosen for a size."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from ..core.dtypes import DType
from ..core.errors import Option, SchemeError
from ..core.progress import Progress, no_progress
from ..core.scheme import Scheme
from ..core.sizes import MIB
from ..core.text import format_bytes
from ..formats.llama_cpp.blocks import Computed
from ..formats.targets.gguf import FALLBACKS, GGUF_FORMATS, fitting
from ..formats.targets.gguf_reader import as_loadable, reader_notes
from ..formats.targets.layer_choice import Choice
from ..kernels.quantize.encode import encode
from ..kernels.workspace import Workspace
from ..loaders.checkpoint import Checkpoint
from ..loaders.tensors.lazy import bytes_of
from .block_budget import Candidate, measure, spend
from .quantizer import Quantizer, QuantizeReport, encoding
from .writers.gguf import gguf_bytes

LADDER = (*FALLBACKS, "Q8_0")  # the most precise type of each width, smallest first


class GGUFQuantizer(Quantizer):
    """The search for blocks is slow, so a report measures a sample of what was not read yet."""

    def __init__(
        self,
        source: Checkpoint,
        format: str,
        choice: Choice,
        workspace: Workspace,
        blocks: Mapping[str, DType] | None = None,
    ) -> None:
        """`blocks` has each layer's type, if it is not the format's own."""
        self._blocks = blocks or {
            name: GGUF_FORMATS[format].block_of(name, source.info(name))
            for name in choice.quantized
        }
        self._estimates: dict[str, float] = {}
        schemes = {name: Scheme.of_blocks(block.name) for name, block in self._blocks.items()}
        super().__init__(source, format, choice, workspace, schemes)

    def within(self, size: int, progress: Progress = no_progress) -> GGUFQuantizer:
        """Return the quantizer with the least error whose file has at most `size` bytes.

        This one must have the smallest types. No other needs a longer header.
        """
        least = gguf_bytes(self.view)
        if size < least:
            plain_bytes = self.view.without(self._blocks).nbytes
            raise SchemeError(
                self._source.path,
                f"it cannot be made to fit in {format_bytes(size)}. The least possible is "
                f"{least:,} bytes, of which {format_bytes(plain_bytes)} stay in full precision.",
                f"Give a size of at least {math.ceil(least / MIB)}M.",
                Option("include", "Or quantize more layers, such as modulation, with {}."),
            )
        layers = {}
        for done, name in enumerate(self._blocks, 1):
            ladder = {fitting(block, self._source.info(name)): None for block in LADDER}
            layers[name] = self._measure(name, *ladder)
            progress(done / len(self._blocks))
        chosen = spend(layers, size - least)
        blocks = {name: candidate.block for name, candidate in chosen.items()}
        sized = GGUFQuantizer(self._source, self._format, self._choice, self._workspace, blocks)
        sized._estimates = {name: math.sqrt(each.squared_error) for name, each in chosen.items()}
        return sized

    def report(self, progress: Progress = no_progress) -> QuantizeReport:
        unread = [name for name in self._blocks if name not in self.errors]
        for done, name in enumerate(unread, 1):
            if name not in self._estimates:
                (measured,) = self._measure(name, self._blocks[name])
                self._estimates[name] = math.sqrt(measured.squared_error)
            progress(done / len(unread))
        types = {name: block.name for name, block in self._blocks.items()}
        counts = Counter(types.values()).most_common()
        report = self._report_of(self._estimates | self.errors)
        return replace(
            report,
            scheme=", ".join(f"{count:,} {block}" for block, count in counts),
            types=types,
            sampled=len(unread),
            notes=(*report.notes, *reader_notes(self._source)),
        )

    def _make_view(self) -> Checkpoint:
        source, tensors = self._source, dict(self._source.tensors)
        for name, (output,) in self._outputs.items():
            tensors[name] = Computed(output.info, partial(self._encode, name))
        view = replace(source, tensors=tensors, recipe=(*source.recipe, self._format))
        return as_loadable(view, GGUF_FORMATS[self._format].file_type)

    def _measure(self, name: str, *blocks: DType) -> list[Candidate]:
        with encoding(self._source, name):
            return measure(self._source[name], blocks, self._workspace)

    def _encode(self, name: str) -> memoryview:
        rows = self._source[name].view(-1, self._blocks[name].block_values)
        with encoding(self._source, name):
            encoded = encode(rows, self._schemes[name], self._workspace)
        self.errors[name] = math.sqrt(encoded.squared_error / (encoded.squared_norm or 1))
        return bytes_of(encoded.parts["codes"])
