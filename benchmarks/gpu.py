"""Check Weightsmith on a graphics card: run the CUDA tests and benchmarks, and print one table.

    python benchmarks/gpu.py [--device cuda:N]

It needs pytest, and no download or outside data. Each benchmark does the same work on the card
and on the CPU, and fails if the results differ. Without a card, it runs small cases on the CPU.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import torch
from torch import Tensor
from writers import BF16, Sample, samples  # type: ignore[import-not-found]

from weightsmith.core.errors import DeviceError
from weightsmith.core.progress import no_progress
from weightsmith.core.sizes import DEFAULT_MEMORY_BYTES
from weightsmith.kernels.dequantize.operation import DEQUANTIZE
from weightsmith.kernels.dequantize.weights import decode
from weightsmith.kernels.devices import CPU, resolve_device
from weightsmith.kernels.registry import Call, Operation
from weightsmith.kernels.workspace import Workspace
from weightsmith.matting import operations
from weightsmith.matting.sdmatte.config import SDMatteConfig, UNetConfig, VAEConfig
from weightsmith.matting.sdmatte.network import Network

ROOT = Path(__file__).resolve().parents[1]
BENCHMARK_SECONDS = 150  # none starts later than this
ALL_SECONDS = 450  # the tests are stopped then
TOLERANCE = 0.005  # of the mean difference, as a share of the largest value
SMALL = SDMatteConfig(VAEConfig((32,) * 4, 1), UNetConfig((64,) * 4, (1,) * 4, 1))
NO_GPU = "No CUDA GPU is in use. These are small cases that say nothing about a graphics card."
PASSED, FAILED, SKIPPED = "ok", "FAILED", "skipped"


class Row(NamedTuple):
    result: str
    details: str


Check = Callable[[], Row]
Work = Callable[[torch.device], Tensor]


def timed(work: Work, device: torch.device) -> tuple[Tensor, float]:
    """Return the result on the CPU, which waits for the card, and the milliseconds it took."""
    if device != CPU:
        work(device).cpu()  # compiles kernels
    start = time.perf_counter()
    result = work(device).cpu()
    return result.float(), (time.perf_counter() - start) * 1e3


def beside_cpu(work: Work, device: torch.device, reference: Work | None = None) -> Row:
    (found, own_ms), (expected, cpu_ms) = timed(work, device), timed(reference or work, CPU)
    difference = float((found - expected).abs().mean() / expected.abs().max())
    details = f"{own_ms:7,.0f} ms, CPU {cpu_ms:7,.0f} ms, differ by {difference:.0e}"
    return Row(PASSED if difference <= TOLERANCE else FAILED, details)


def staying_on(workspace: Workspace, result: Tensor) -> Tensor:
    """A fall to the CPU would pass for the card's own work."""
    if workspace.notes:
        raise MemoryError(*workspace.notes)
    return result


def dequantizing(sample: Sample, device: torch.device) -> Row:
    def work(on: torch.device) -> Tensor:
        workspace = Workspace.within(on, DEFAULT_MEMORY_BYTES)
        values = decode(sample.scheme, sample.shape, sample.parts, BF16, workspace)
        return staying_on(workspace, values)

    row = beside_cpu(work, device)
    back_end = DEQUANTIZE.back_end_for(Call(device, BF16, (), sample.scheme))
    return Row(row.result, f"{row.details}, {back_end.name}")


def filtering(operation: Operation[..., Tensor], side: int, device: torch.device) -> Row:
    """Work on a soft disc over a noisy background."""
    x, y = torch.meshgrid(*[torch.linspace(-1, 1, side)] * 2, indexing="xy")
    alpha = ((0.6 - x.hypot(y)) * 20).clamp(0, 1)
    behind = 0.1 * torch.rand(side, side, 3) + torch.tensor([0.1, 0.3, 0.8])
    photo = behind.lerp(torch.tensor([0.9, 0.6, 0.2]), alpha[..., None])
    inputs = {
        operations.SOLVE_TRIMAP: (photo, alpha.where(alpha == alpha.round(), 0.5)),
        operations.REFINE_MASK: (photo, alpha.round()),
        operations.LIFT_ALPHA: (alpha[::2, ::2], photo),
        operations.ESTIMATE_FOREGROUND: (photo, alpha),
    }

    def work(on: torch.device) -> Tensor:
        workspace = Workspace(on)
        return staying_on(workspace, workspace.run(operation, *inputs[operation]))

    return beside_cpu(work, device)


def one_shot(network: Network, size: int) -> Tensor:
    random = torch.Generator().manual_seed(0)
    image, box = torch.rand(1, size, size, 3, generator=random), torch.zeros(1, size, size)
    box[:, size // 4 : -size // 4, size // 4 : -size // 4] = 1
    text = torch.randn(1, 77, UNetConfig.cross_attention_dim, generator=random)
    latents = network.encode(image, no_progress), network.encode(box, no_progress)
    corners = [torch.tensor([0.25, 0.25, 0.75, 0.75])]
    latent = network.predict(*latents, box, corners, 1.0, text, no_progress)
    return network.decode(latent, no_progress)


def small_sdmatte(dtype: torch.dtype, device: torch.device) -> Row:
    network = Network(SMALL)
    moved = deepcopy(network).to(device, dtype)
    return beside_cpu(lambda _: one_shot(moved, 64), device, lambda _: one_shot(network, 64))


def full_sdmatte(size: int, device: torch.device) -> Row:
    """Time the released sizes with random weights, and hold the memory against our estimate."""
    if device.type != "cuda":
        return Row(SKIPPED, "needs a CUDA GPU")
    with torch.device(device):
        network = Network(SDMatteConfig()).half()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats(device)
    weights_bytes = torch.cuda.memory_allocated(device)
    alpha, ms = timed(lambda _: one_shot(network, size), device)
    used, estimate = (
        torch.cuda.max_memory_allocated(device) - weights_bytes,
        network.working_bytes(size),
    )
    details = f"{ms:7,.0f} ms, {used / 2**30:.2f} GiB of an estimated {estimate / 2**30:.2f}"
    return Row(PASSED if used <= estimate and alpha.isfinite().all() else FAILED, details)


def benchmarks(device: torch.device) -> Iterator[tuple[str, Check]]:
    side, formats = (1024, None) if device.type == "cuda" else (96, 1)
    for name in ("float32", "float16"):
        yield f"small SDMatte, {name}", partial(small_sdmatte, getattr(torch, name), device)
    for size in (512, 1024):
        yield f"SDMatte at {size}, float16", partial(full_sdmatte, size, device)
    for operation in operations.ON_A_DEVICE:
        yield f"{operation.name} at {side}", partial(filtering, operation, side, device)
    for sample in islice(samples(), formats):
        yield f"dequantize {sample.name}", partial(dequantizing, sample, device)


def attempted(check: Check) -> Row:
    torch.manual_seed(0)
    try:
        with torch.inference_mode():
            return check()
    except Exception as error:  # one failure does not cost the rest of the table
        return Row(FAILED, f"{type(error).__name__}: {error}".partition("\n")[0])


def cuda_tests(device: torch.device, seconds: float) -> dict[str, Row]:
    """Return a row for each test file. Tests that need outside data skip."""
    if device.type != "cuda":
        return {"CUDA tests": Row(SKIPPED, "need a CUDA GPU")}
    torch.cuda.empty_cache()
    tests = sorted((ROOT / "tests").rglob("test_*.py"))
    return run_tests([path for path in tests if b"mark.cuda" in path.read_bytes()], seconds)


def run_tests(files: list[Path], seconds: float) -> dict[str, Row]:
    environment = os.environ | {"CI": "", "HF_HUB_OFFLINE": "1", "PYTHONSAFEPATH": "1"}
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.xml")
        command = [sys.executable, "-m", "pytest", "-m", "cuda", f"--junitxml={report}"]
        command += map(str, files)
        try:
            run = subprocess.run(
                command, cwd=folder, env=environment, capture_output=True, timeout=seconds
            )
        except subprocess.TimeoutExpired:
            advice = "Run `pytest -m cuda`, which has no limit."
            return {"CUDA tests": Row(FAILED, f"did not end within {seconds:.0f} s. {advice}")}
        for case in ElementTree.parse(report).iter("testcase") if report.exists() else ():
            tags = {child.tag for child in case}
            result = (
                FAILED if tags & {"failure", "error"} else SKIPPED if SKIPPED in tags else PASSED
            )
            counts[(case.get("classname") or case.get("name", "")).rpartition(".")[2]][result] += 1
    if not counts:
        return {
            "CUDA tests": Row(FAILED, f"pytest ran none. {run.stderr.decode(errors='replace')}")
        }
    return {
        name: Row(
            next(result for result in (FAILED, PASSED, SKIPPED) if found[result]),
            ", ".join(f"{count} {result}" for result, count in found.items()),
        )
        for name, found in counts.items()
    }


def check_device(device: torch.device) -> bool:
    """Print the table, and return whether nothing failed."""
    start, results = time.monotonic(), Counter[str]()

    def show(name: str, row: Row) -> None:
        results[row.result] += 1
        print(f"{name:44}{row.result:9}{row.details}", flush=True)

    print(torch.cuda.get_device_name(device) if device.type == "cuda" else NO_GPU)
    print(f"torch {torch.__version__} on {device}\n\n{'check':44}{'result':9}details")
    for name, check in benchmarks(device):
        is_late = time.monotonic() - start > BENCHMARK_SECONDS
        show(name, Row(SKIPPED, "no time was left") if is_late else attempted(check))
    for name, row in cuda_tests(device, ALL_SECONDS - (time.monotonic() - start)).items():
        show(name, row)
    totals = ", ".join(f"{count} {result}" for result, count in results.items())
    print(f"\n{totals}, in {time.monotonic() - start:.0f} s.")
    return not results[FAILED]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda:N or mps")
    try:
        device = resolve_device(parser.parse_args().device)
    except DeviceError as error:
        parser.error(str(error))
    sys.exit(0 if check_device(device) else 1)


if __name__ == "__main__":
    main()
