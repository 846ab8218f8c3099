"""Peak memory above the imports of `quantize` and `dequantize`, on models of several sizes."""

from __future__ import annotations

import argparse
import json
import shutil
import tempfile
import time
from pathlib import Path

import torch
from processes import peak_bytes, run_side

from weightsmith import Checkpoint, TensorInfo, dequantize, open_checkpoint, quantize, save_folder
from weightsmith.core.dtypes import DTYPES
from weightsmith.loaders.lazy import Derived

WEIGHT = TensorInfo(DTYPES["bfloat16"], (14336, 4096))  # the largest layer of an 8B Llama


def write_model(folder: Path, gigabytes: float) -> None:
    weight = torch.randn(WEIGHT.shape, dtype=torch.bfloat16)
    count = round(gigabytes * 1e9 / WEIGHT.nbytes)
    tensors = {f"layers.{n}.up_proj.weight": Derived(WEIGHT, lambda: weight) for n in range(count)}
    save_folder(Checkpoint(Path("synthetic"), "synthetic", tensors, files=()), folder)


def measure(side: str, folder: Path, format: str) -> None:
    start, before = time.perf_counter(), peak_bytes()
    if side == "quantize":
        save_folder(quantize(open_checkpoint(folder / "plain"), format)[0], folder / "quantized")
        shutil.rmtree(folder / "plain")
    else:
        save_folder(dequantize(open_checkpoint(folder / "quantized"))[0], folder / "plain")
        shutil.rmtree(folder / "quantized")
    print(json.dumps({"seconds": time.perf_counter() - start, "bytes": peak_bytes() - before}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, nargs="+", default=[1, 10], help="in bfloat16")
    parser.add_argument("--format", default="ct-int4")
    parser.add_argument("--side", help=argparse.SUPPRESS)
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.side:
        measure(arguments.side, arguments.folder, arguments.format)
        return
    print(f"The largest tensor is {WEIGHT.nbytes / 1e6:.0f} MB.")
    for gigabytes in arguments.gigabytes:
        with tempfile.TemporaryDirectory() as folder:
            write_model(Path(folder, "plain"), gigabytes)
            for side in ("quantize", "dequantize"):
                seconds, peak = run_side(__file__, side, "--folder", folder).values()
                print(f"{gigabytes:4g} GB {side:11} {seconds:5.1f} s, {peak / 1e6:4.0f} MB at peak")


if __name__ == "__main__":
    main()
