"""Memory as llama.cpp uses it.

The input embedding stays in RAM. `--n-gpu-layers` counts blocks back from the output, which is one
of them, and `--tensor-split` gives each GPU a run of those. A layer's cache lies with the layer.
`--n-cpu-moe` takes the experts out of the first layers, but does not change who gets which layer.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from ..model.stack import Block, Stack
from .budget import KV_DTYPES, Budget, Term, largest, weight_terms

CACHE_FLAGS = {"float32": "f32", "bfloat16": "bf16", "q8_0": "q8_0", "q4_0": "q4_0"}
QUANTIZED_CACHES = ("q8_0", "q4_0")
CACHE_BLOCK = 32  # a quantized cache needs heads of whole blocks
CELL_STEP = 256  # caches are rounded up to it
BATCH = 512  # the tokens that it computes at once, by default
MAX_DEVICES = 15  # that --tensor-split takes
ALL_LAYERS = 999


@dataclass(frozen=True, kw_only=True)
class LlamaCpp(Budget):
    stack: Stack
    gpu_layers: int | None = None
    """None for all."""
    cpu_moe: int = 0

    @property
    def devices(self) -> int:
        return min(max(self.hardware.gpus, 1), MAX_DEVICES)

    @property
    def gpu_counts(self) -> Iterable[int]:
        return range(2, MAX_DEVICES + 1)

    @property
    def cache_types(self) -> Iterable[str]:
        return () if any(size % CACHE_BLOCK for size in self.stack.head_sizes) else QUANTIZED_CACHES

    @property
    def fits(self) -> bool:
        return self._runs_within(self.usable_bytes) is not None

    @cached_property
    def runs(self) -> list[range]:
        """Each device's blocks, such that the fullest device holds the least."""
        alone = self._bytes_of(range(self._first, len(self.stack.blocks)), 0)
        low, high = 0, alone
        while low < high:  # not with `bisect`, whose ranges end at 2**63
            middle = (low + high) // 2
            low, high = (middle + 1, high) if self._runs_within(middle) is None else (low, middle)
        return self._runs_within(low) or []

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        device = max(range(len(self.runs)), key=lambda n: self._bytes_of(self.runs[n], n))
        return self._terms_of(self.runs[device], device)

    @property
    def ram_bytes(self) -> int:
        """The weights and caches that are on no GPU."""
        blocks, first = self.stack.blocks, self._first
        whole = sum(x.nbytes + x.state_bytes for x in blocks[:first]) + sum(self._caches[:first])
        experts = sum(block.expert_bytes for block in blocks[first : self.cpu_moe])
        return self.stack.input_bytes + whole + experts

    @property
    def flags(self) -> str:
        count = max(ALL_LAYERS, len(self.stack.blocks))
        count = count if self.gpu_layers is None else self.gpu_layers
        flags = [f"--n-gpu-layers {count if self.hardware.gpus else 0}"]
        if self.cpu_moe:
            flags.append(f"--n-cpu-moe {self.cpu_moe}")
        flags.append(f"--ctx-size {self.context}")
        if kind := CACHE_FLAGS.get(self.kv_dtype):
            flags.append(f"--cache-type-k {kind} --cache-type-v {kind}")
        if self.devices > 1 and count:
            shares = [*map(len, self.runs), *[0] * (self.devices - len(self.runs))]
            flags.append(f"--tensor-split {','.join(map(str, shares))}")
        flags.append("--flash-attn on")  # some splits would turn it off, which takes far more
        flags.append("--parallel 1")  # the server would keep windows and states for four sequences
        return " ".join(flags)

    @property
    def _first(self) -> int:
        """The first block that is on a device."""
        return 0 if self.gpu_layers is None else len(self.stack.blocks) - self.gpu_layers

    @cached_property
    def _caches(self) -> list[int]:
        return [self._cache_bytes(block, self.kv_dtype) for block in self.stack.blocks]

    def _cache_bytes(self, block: Block, kv_dtype: str) -> int:
        values = sum(self._cells(x.window) * x.elements(1) for x in block.caches)
        return round(values * KV_DTYPES[kv_dtype])

    def _cells(self, window: int | None = None) -> int:
        tokens = self.context if window is None else min(self.context, window + BATCH)
        return tokens + -tokens % CELL_STEP

    def _runs_within(self, limit: int) -> list[range] | None:
        """Fill one device after another. Return None if blocks are left over."""
        runs, start, end = [], self._first, len(self.stack.blocks)
        for device in range(self.devices):
            count = self._room(start, device, limit)
            if count is None:
                return None
            runs.append(range(start, start + count))
            if (start := start + count) == end:
                return runs
        return None

    def _room(self, start: int, device: int, limit: int) -> int | None:
        left = len(self.stack.blocks) - start
        return largest(left, lambda n: self._bytes_of(range(start, start + n), device) <= limit)

    def _bytes_of(self, run: range, device: int) -> int:
        return sum(term.nbytes or 0 for term in self._terms_of(run, device))

    def _terms_of(self, run: range, device: int) -> tuple[Term, ...]:
        blocks = self.stack.blocks[run.start : run.stop]
        routed = [block.expert_bytes for block in blocks]
        rest = sum(block.nbytes for block in blocks) - sum(routed)
        if not self.hardware.gpus:
            rest = self.model.total_bytes - sum(routed)
        state = sum(block.state_bytes for block in blocks)
        return (
            *weight_terms(rest, sum(routed[max(self.cpu_moe - run.start, 0) :]), exact=True),
            self.cache_term(sum(self._caches[run.start : run.stop])),
            *([Term("recurrent state", state, True)] if state else []),
            Term("compute buffer", self._compute_bytes(run, device), False, "with flash attention"),
        )

    def _compute_bytes(self, run: range, device: int) -> int:
        """Estimate the float32 values of one batch, and its mask in float32 and float16."""
        *_, output = blocks = self.stack.blocks
        work = self._layer_bytes + (self._borrowed_bytes if device == 0 else 0)
        if len(blocks) - 1 in run:
            work = max(work, 4 * BATCH * output.width)
        return work + BATCH * (4 * 6 * self.stack.hidden_size + (4 + 2) * self._cells())

    @cached_property
    def _layer_bytes(self) -> int:
        """A gate, what it gates and their product, or a quantized cache in float16."""
        layers = self.stack.blocks[:-1]
        is_quantized = self.kv_dtype in QUANTIZED_CACHES
        widened = max(self._cache_bytes(x, "float16") for x in layers) if is_quantized else 0
        return max(4 * BATCH * 3 * max(layer.width for layer in layers), widened)

    @cached_property
    def _borrowed_bytes(self) -> int:
        """The first GPU reads prompts for what is in RAM too, copying one tensor at a time."""
        in_ram = self.stack.blocks[: max(self._first, self.cpu_moe)]
        return max([0, *(x.largest_bytes for x in in_ram), *self._caches[: self._first]])
