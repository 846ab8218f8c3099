"""Time the decoding of a 4096×4096 weight to bfloat16, beside the library that writes each format.

    python benchmarks/dequantize.py [--only TEXT] [--threads N] [--device cuda]

Both sides start from the stored tensors in memory and end with a new bfloat16 tensor. A writer that
decodes to another type pays for the cast; one that decodes to [K, N] does not pay for a transpose.
"fill" allocates the output and writes a constant into it, which no decoder can beat. Use no more
threads than there are idle cores: each of our many short passes waits for its slowest thread.

On a GPU, it times the kernel alone against the card's own copy.
"""

from __future__ import annotations

import argparse
import math
import time
from collections.abc import Callable, Iterable, Sequence
from importlib import metadata
from statistics import geometric_mean

import torch
from torch import Tensor
from writers import BF16, SHAPE, Decoder, Sample, samples  # type: ignore[import-not-found]

from weightsmith.kernels.buffers import empty
from weightsmith.kernels.dequantize.prepare import matrices
from weightsmith.kernels.dequantize.weights import decode
from weightsmith.kernels.pieces import DEFAULT_MEMORY_BYTES, Workspace
from weightsmith.kernels.registry import DEQUANTIZE

TOLERANCE = 2**-6  # of the largest value: writers round to bfloat16 up to three times on the way
GPU_REPEATS = 20
COPY_BYTES = 1 << 30  # far more than any card's cache


def fastest(works: Sequence[Callable[[], object]], rounds: int) -> list[float]:
    """Run the works in turn, and return the fewest seconds that each took."""
    best = [math.inf] * len(works)
    for _ in range(rounds):
        for index, work in enumerate(works):
            start = time.perf_counter()
            work()
            best[index] = min(best[index], time.perf_counter() - start)
    return best


def print_row(name: str, *cells: str) -> None:
    print(f"{name:32}", *(f"{cell:>12}" for cell in cells), flush=True)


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


def compare(sample: Sample, rounds: int) -> tuple[float | None, float]:
    """Print a row. Return our speed as a multiple of the writer's, and our time in fills."""
    workspace = Workspace.within(torch.device("cpu"), DEFAULT_MEMORY_BYTES)

    def ours() -> Tensor:
        return decode(sample.scheme, sample.shape, sample.parts, BF16, workspace)

    def fill() -> Tensor:
        return empty(SHAPE, BF16).fill_(1)

    peer = peer_of(sample)
    if isinstance(peer, str):
        own, limit = fastest([ours, fill], rounds)
        print_row(sample.name, f"{own * 1e3:.1f}", "-", "-", f"{own / limit:.1f}", f"({peer})")
        return None, own / limit
    check_same(sample.name, ours(), peer())
    own, limit, theirs = fastest([ours, fill, peer], rounds)
    cells = own * 1e3, theirs * 1e3, theirs / own, own / limit
    print_row(sample.name, *(f"{cell:.1f}" for cell in cells))
    return theirs / own, own / limit


def on_cpu(chosen: Iterable[Sample], rounds: int) -> None:
    print_row("format", "ours, ms", "writer, ms", "writer/ours", "ours/fill")
    speedups, fills, libraries = {}, [], set()
    for sample in chosen:
        speedup, in_fills = compare(sample, rounds)
        fills.append(in_fills)
        if speedup is not None:
            speedups[sample.name] = speedup
            libraries.add(sample.library)
    if speedups:
        means = geometric_mean(speedups.values()), geometric_mean(fills)
        print_row(f"geometric mean of {len(speedups)}", "", "", *(f"{mean:.1f}" for mean in means))
        closest = min(speedups, key=speedups.__getitem__)
        print(f"The least lead is {speedups[closest]:.2f}×, on {closest}.")
    versions = (f"{name} {metadata.version(name)}" for name in ("torch", *sorted(libraries)))
    print(f"Threads: {torch.get_num_threads()}.", ", ".join(versions))


def gpu_seconds(work: Callable[[], object], device: torch.device, rounds: int) -> float:
    def repeated() -> None:
        for _ in range(GPU_REPEATS):
            work()
        torch.cuda.synchronize(device)

    repeated()  # compiles the kernel
    return fastest([repeated], rounds)[0] / GPU_REPEATS


def copy_bandwidth(device: torch.device, rounds: int) -> float:
    """Return the bytes per second that a plain copy reads and writes."""
    source, target = torch.zeros(2, COPY_BYTES, dtype=torch.uint8, device=device)
    return 2 * COPY_BYTES / gpu_seconds(lambda: target.copy_(source), device, rounds)


def kernel_bandwidth(sample: Sample, device: torch.device, rounds: int) -> float:
    """Return the stored and the decoded bytes per second, before any rotation or transpose."""
    matrix = next(matrices(sample.scheme, sample.shape, sample.parts)).to(device)
    out = torch.empty(matrix.rows, matrix.columns, dtype=BF16, device=device)
    seconds = gpu_seconds(
        lambda: DEQUANTIZE.run(device, sample.scheme, matrix, out), device, rounds
    )
    nbytes: int = out.nbytes + sum(part.nbytes for part in sample.parts.values())
    return nbytes / seconds


def on_gpu(chosen: Iterable[Sample], device: torch.device, rounds: int) -> None:
    limit = copy_bandwidth(device, rounds)
    print(f"{torch.cuda.get_device_name(device)} copies at {limit / 1e9:,.0f} GB/s.")
    print_row("format", "back end", "GB/s", "of a copy")
    for sample in chosen:
        speed = kernel_bandwidth(sample, device, rounds)
        back_end = DEQUANTIZE.back_end_for(device, sample.scheme)
        print_row(sample.name, back_end, f"{speed / 1e9:,.0f}", f"{speed / limit:.0%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--only", default="", help="time the formats with this in their name")
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    if options.device.type != "cpu" and not torch.cuda.is_available():
        parser.error("torch sees no CUDA device")
    torch.set_num_threads(options.threads)
    chosen = (sample for sample in samples() if options.only.lower() in sample.name.lower())
    if options.device.type == "cpu":
        on_cpu(chosen, options.rounds)
    else:
        on_gpu(chosen, options.device, options.rounds)


if __name__ == "__main__":
    main()
