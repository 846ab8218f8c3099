"""Time the decoding of a 4096×4096 weight to bfloat16, beside the library that writes each format.

    python benchmarks/dequantize.py [--only TEXT] [--threads N] [--device cuda]

Both sides start from the stored tensors in memory and end with a new bfloat16 tensor. A writer that
decodes to another type pays for the cast; one that decodes to [K, N] does not pay for a transpose.
"fill" allocates the output and writes a constant into it, which no decoder can beat. "cast" only
turns int8 into a new bfloat16 tensor, with no scale: the least that any decoder in torch must do.
Times are the fastest of the rounds, and the spread is that of writer/ours within a round. Use no
more threads than there are idle cores: each of our many short passes waits for its slowest thread.

On a GPU, it times the kernel alone against the card's own copy.
"""

from __future__ import annotations

import argparse
import os
from collections.abc import Callable, Iterable, Sequence
from importlib import metadata
from statistics import geometric_mean
from timeit import timeit
from typing import NamedTuple

import torch
from processes import added_bytes, return_free_memory
from torch import Tensor
from writers import BF16, SHAPE, Decoder, Sample, samples  # type: ignore[import-not-found]

from weightsmith.core.sizes import DEFAULT_MEMORY_BYTES
from weightsmith.kernels.buffers import empty
from weightsmith.kernels.dequantize.operation import DEQUANTIZE
from weightsmith.kernels.dequantize.prepare import matrices
from weightsmith.kernels.dequantize.weights import decode
from weightsmith.kernels.registry import Call
from weightsmith.kernels.workspace import Workspace

TOLERANCE = 2**-6  # of the largest value: writers round to bfloat16 up to three times on the way
GPU_REPEATS = 20
COPY_BYTES = 1 << 30  # far more than any card's cache


def interleaved(works: Sequence[Callable[[], object]], rounds: int) -> list[list[float]]:
    """Run the works in turn on fresh memory, and return the seconds of each in each round."""
    times = [[timeit(work, return_free_memory, number=1) for work in works] for _ in range(rounds)]
    return [list(own) for own in zip(*times, strict=True)]


def print_row(name: str, *cells: str) -> None:
    print(f"{name:32}", *(f"{cell:>11}" for cell in cells), flush=True)


def peer_of(sample: Sample) -> Decoder | str:
    """Return the writer's decoder, or why there is none."""
    if sample.peer is None:
        return f"{sample.library} has no CPU decoder"
    try:
        decoder = sample.peer(sample.parts)
    except ImportError as error:
        return f"{sample.library} is not installed, or does not import: {error}"
    return lambda: decoder().to(BF16)


def check_same(name: str, ours: Tensor, theirs: Tensor) -> None:
    error = (ours.float() - theirs.float()).abs().max() / theirs.abs().max()
    if ours.shape != theirs.shape or not error <= TOLERANCE:
        raise SystemExit(f"{name}: the two results differ by {error:.2g} of the largest value.")


class Ratios(NamedTuple):
    lead: float | None
    """The writer's time over ours."""
    fills: float
    cast_fills: float


def compare(sample: Sample, rounds: int) -> Ratios:
    """Print a row."""
    workspace = Workspace.within(torch.device("cpu"), DEFAULT_MEMORY_BYTES)
    codes = torch.ones(SHAPE, dtype=torch.int8)

    def ours() -> Tensor:
        return decode(sample.scheme, sample.shape, sample.parts, BF16, workspace)

    works = [ours, lambda: empty(SHAPE, BF16).fill_(1), lambda: empty(SHAPE, BF16).copy_(codes)]
    if not isinstance(peer := peer_of(sample), str):
        check_same(sample.name, ours(), peer())
        works.append(peer)
    times = interleaved(works, rounds)
    own, fill, cast, *theirs = map(min, times)
    cells = [f"{own * 1e3:.1f}", f"{own / fill:.1f}", f"{added_bytes(ours) / 1e6:.0f}"]
    if isinstance(peer, str):
        print_row(sample.name, *cells, f"({peer})")
        return Ratios(None, own / fill, cast / fill)
    leads = [b / a for a, b in zip(times[0], times[-1], strict=True)]
    cells += [f"{theirs[0] * 1e3:.1f}", f"{added_bytes(peer) / 1e6:.0f}", f"{theirs[0] / own:.1f}"]
    print_row(sample.name, *cells, f"{min(leads):.1f}–{max(leads):.1f}")
    return Ratios(theirs[0] / own, own / fill, cast / fill)


def on_cpu(chosen: Iterable[Sample], rounds: int) -> None:
    titles = (
        "ours, ms",
        "ours/fill",
        "ours, MB",
        "writer, ms",
        "writer, MB",
        "writer/ours",
        "spread",
    )
    print_row("format", *titles)
    rows = {(sample.name, sample.library): compare(sample, rounds) for sample in chosen}
    leads = {key: row.lead for key, row in rows.items() if row.lead is not None}
    if rows:
        _, fills, casts = zip(*rows.values(), strict=True)
        print(
            f"In geometric mean, {len(rows)} formats take {geometric_mean(fills):.1f} fills "
            f"({min(fills):.1f} to {max(fills):.1f}). A cast takes {geometric_mean(casts):.1f}."
        )
    if leads:
        closest = min(leads, key=leads.__getitem__)
        print(
            f"{len(leads)} are {geometric_mean(leads.values()):.1f}× as fast as their writers. "
            f"The least lead is {leads[closest]:.2f}×, on {closest[0]}."
        )
    libraries = sorted({library for _, library in leads})
    versions = (f"{name} {metadata.version(name)}" for name in ("torch", *libraries))
    print(f"Threads: {torch.get_num_threads()}.", ", ".join(versions))


def gpu_seconds(work: Callable[[], object], device: torch.device, rounds: int) -> float:
    def repeated() -> None:
        for _ in range(GPU_REPEATS):
            work()
        torch.cuda.synchronize(device)

    repeated()  # compiles the kernel
    return min(interleaved([repeated], rounds)[0]) / GPU_REPEATS


def copy_bandwidth(device: torch.device, rounds: int) -> float:
    """Return the bytes per second that a plain copy reads and writes."""
    source, target = torch.zeros(2, COPY_BYTES, dtype=torch.uint8, device=device)
    return 2 * COPY_BYTES / gpu_seconds(lambda: target.copy_(source), device, rounds)


def kernel_bandwidth(sample: Sample, device: torch.device, rounds: int) -> float:
    """Return the stored and the decoded bytes per second, before any transpose."""
    matrix = next(matrices(sample.scheme, sample.shape, sample.parts)).to(device)
    out = torch.empty(matrix.rows, matrix.columns, dtype=BF16, device=device)
    call = Call.like(out, sample.scheme)
    seconds = gpu_seconds(lambda: DEQUANTIZE.run(call, matrix, out), device, rounds)
    nbytes: int = out.nbytes + sum(part.nbytes for part in sample.parts.values())
    return nbytes / seconds


def on_gpu(chosen: Iterable[Sample], device: torch.device, rounds: int) -> None:
    limit = copy_bandwidth(device, rounds)
    print(f"{torch.cuda.get_device_name(device)} copies at {limit / 1e9:,.0f} GB/s.")
    print_row("format", "back end", "GB/s", "of a copy")
    for sample in chosen:
        speed = kernel_bandwidth(sample, device, rounds)
        back_end = DEQUANTIZE.back_end_for(Call(device, BF16, (), sample.scheme)).name
        print_row(sample.name, back_end, f"{speed / 1e9:,.0f}", f"{speed / limit:.0%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--only", default="", help="time the formats with this in their name")
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if options.device.type != "cpu" and not torch.cuda.is_available():
        parser.error("torch sees no CUDA device")
    os.environ["HF_HUB_OFFLINE"] = "1"  # or bitsandbytes asks the hub for a kernel
    torch.set_num_threads(options.threads)
    chosen = (sample for sample in samples() if options.only.lower() in sample.name.lower())
    if options.device.type == "cpu":
        on_cpu(chosen, options.rounds)
    else:
        on_gpu(chosen, options.device, options.rounds)


if __name__ == "__main__":
    main()
