"""Run each side of a comparison in a process of its own, so that peak memory is its own."""

from __future__ import annotations

import ctypes
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import NamedTuple


def peak_bytes() -> int:
    """Return this process's peak resident memory. Linux only."""
    status = Path("/proc/self/status").read_text()
    return 1024 * int(status.partition("VmHWM:")[2].split()[0])


def return_free_memory() -> None:
    """Make the next allocations fresh ones, whatever ran before. Only with glibc."""
    with suppress(OSError, AttributeError):
        ctypes.CDLL("libc.so.6").malloc_trim(0)


def reset_peak() -> None:
    """Start the peak anew from what is resident. Linux only."""
    Path("/proc/self/clear_refs").write_text("5")


def added_bytes(work: Callable[[], object]) -> int:
    """Return how far `work` raises this process's resident memory. Linux only."""
    return_free_memory()
    reset_peak()
    before = peak_bytes()
    work()
    return peak_bytes() - before


def run_side(script: str, side: str, *arguments: str) -> dict[str, float]:
    """Run `script --side SIDE` and return the figures on the last line that it prints."""
    command = [sys.executable, script, *sys.argv[1:], "--side", side, *arguments]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return dict(json.loads(output.splitlines()[-1]))


class Run(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_bytes: int
    """At least this process's own peak, which a child inherits. So keep this one small."""


def run_command(*command: str | Path) -> Run:
    """Time a whole command, start-up included. Linux only."""
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if status:
        raise SystemExit(f"This failed: {' '.join(map(str, command))}")
    return Run(seconds, usage.ru_utime + usage.ru_stime, 1024 * usage.ru_maxrss)


def keep_bytecode_in(folder: Path) -> None:
    """Let commands find compiled modules, as they do once installed, wherever the source lies."""
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ["PYTHONPYCACHEPREFIX"] = str(folder)


def evict(folder: Path) -> None:
    """Take a folder's files out of the page cache."""
    for path in filter(Path.is_file, folder.iterdir()):
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def print_runs(runs: Mapping[str, Sequence[Run]], peer: str) -> None:
    """Print each side's medians, and its time over the peer's in the same round."""
    print(f"{'':34}{'seconds':>8}{'CPU':>7}{'peak MB':>9}   over {peer} (least–most)")
    for name, own in runs.items():
        seconds, cpu, peak = map(median, zip(*own, strict=True))
        ratios = [a.seconds / b.seconds for a, b in zip(own, runs[peer], strict=True)]
        ratio = f"{median(ratios):.2f}× ({min(ratios):.2f}–{max(ratios):.2f})"
        print(f"{name:34}{seconds:8.3f}{cpu:7.2f}{peak / 1e6:9.0f}   {ratio}", flush=True)
