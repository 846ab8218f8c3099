"""Time the decoding of a packed 4096×4096 weight into a reused buffer, as a layer does each step.

    python benchmarks/decode_warm.py [--comfyui-gguf FOLDER] [--only TEXT ...] [--threads N]

"compiled" is the C back end, and "torch" what runs without a compiler. The peer is ComfyUI-GGUF for
GGUF, from a checkout of it, and the format's writer otherwise. Peers return a new tensor, but
in memory that is as warm as our buffer. "fill" writes a constant into the buffer. Times are the
fastest of interleaved rounds, in CPU time on one thread and by the clock on more.
"""

from __future__ import annotations

import argparse
import ctypes
import os
import runpy
from collections.abc import Callable
from functools import partial
from pathlib import Path
from time import perf_counter, process_time
from timeit import timeit
from typing import Any

import torch
from dequantize import check_same, peer_of, print_row  # type: ignore[import-not-found]
from writers import BF16, SHAPE, Sample, samples  # type: ignore[import-not-found]

from weightsmith.kernels.dequantize.operation import DEQUANTIZE
from weightsmith.kernels.dequantize.packed import PackedWeight, as_matrix
from weightsmith.kernels.registry import Call

USUAL = ("Q4_0", "Q8_0", "Q4_K", "Q5_K", "Q6_K", "NF4")
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # from glibc's malloc.h
COLUMNS = ("fill", "compiled", "torch", "peer")


def keep_freed_memory() -> None:
    """Spare the peers' new tensors the page faults, which would be most of their time."""
    libc = ctypes.CDLL(None)
    libc.mallopt(M_MMAP_MAX, 0)
    libc.mallopt(M_TRIM_THRESHOLD, 1 << 30)


def peer_for(sample: Sample, comfyui_gguf: dict[str, Any]) -> Callable[[], Any] | None:
    if not sample.scheme.block_type:
        return None if isinstance(peer := peer_of(sample), str) else peer
    kinds = {kind.name: kind for kind in comfyui_gguf.get("dequantize_functions", ())}
    if (kind := kinds.get(sample.scheme.block_type)) is None:
        return None
    return partial(comfyui_gguf["dequantize"], sample.parts["codes"], kind, SHAPE, BF16)


def compare(sample: Sample, peer: Callable[[], Any] | None, rounds: int) -> None:
    (matrix,) = PackedWeight(sample.scheme, sample.shape, sample.parts).matrices
    buffer = torch.empty(sample.shape, dtype=BF16)
    out = as_matrix(buffer.view(-1), matrix)
    works: dict[str, Callable[[], Any]] = {"fill": partial(buffer.fill_, 1)}
    for back_end in DEQUANTIZE.back_ends:
        if not back_end.why_not(Call.like(out, sample.scheme)):
            column = "compiled" if back_end.name == "compiled" else "torch"
            works.setdefault(column, partial(back_end.function, matrix, out))
    if peer:
        for work in list(works.values())[1:]:
            buffer.zero_()
            work()
            check_same(sample.name, buffer, peer().view(buffer.shape))
        works["peer"] = peer
    clock = process_time if torch.get_num_threads() == 1 else perf_counter
    times = [
        {name: timeit(work, timer=clock, number=1) for name, work in works.items()}
        for _ in range(rounds)
    ]
    best = {name: f"{min(each[name] for each in times) * 1e3:.1f}" for name in works}
    print_row(sample.name, *(best.get(name, "–") for name in COLUMNS))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--comfyui-gguf", type=Path, help="a checkout of city96/ComfyUI-GGUF")
    parser.add_argument("--only", nargs="+", default=USUAL, help="parts of the formats' names")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    os.environ["HF_HUB_OFFLINE"] = "1"  # or bitsandbytes asks the hub for a kernel
    torch.set_num_threads(options.threads)
    keep_freed_memory()
    folder = options.comfyui_gguf
    comfyui_gguf = runpy.run_path(str(folder / "dequant.py")) if folder else {}
    print_row("format", *(f"{name}, ms" for name in COLUMNS))
    for sample in samples():
        if any(text.lower() in sample.name.lower() for text in options.only):
            compare(sample, peer_for(sample, comfyui_gguf), options.rounds)


if __name__ == "__main__":
    main()
