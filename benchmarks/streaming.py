"""Time the whole `dequantize` command, folder to folder, beside copying its output with `cp`.

    python benchmarks/streaming.py [--gigabytes 4] [--format ct-int4] [--folder DIR] [--quantize]

The size is the quantized folder's. Each side finds its input in the page cache, if it fits.
`dequantize` returns when its output is on the disk and `cp` does not, so `cp` is also timed up to
the end of a `sync`. Linux only.
"""

from __future__ import annotations

import argparse
import shutil
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from processes import Run, evict, keep_bytecode_in, print_runs, run_command

SHAPE = (14336, 4096)  # the largest layer of an 8B Llama
WEIGHTSMITH = (sys.executable, "-m", "weightsmith")


def write_model(folder: Path, gigabytes: float, format: str) -> None:
    """Quantize one random layer, and repeat it."""
    from dataclasses import replace

    import torch

    from weightsmith import Checkpoint, TensorInfo, quantize, save_folder
    from weightsmith.core.dtypes import DTYPES
    from weightsmith.loaders.tensors.lazy import Derived

    weight = Derived(TensorInfo(DTYPES["bfloat16"], SHAPE), lambda: torch.randn(SHAPE).bfloat16())
    config = {"model_type": "llama", "dtype": "bfloat16"}
    plain = Checkpoint(folder, "synthetic", {"layers.0.up_proj.weight": weight}, (), config=config)
    layer, _ = quantize(plain, format)
    parts = {name: Derived(layer.info(name), layer[name].detach) for name in layer}
    numbers = range(max(1, round(gigabytes * 1e9 / layer.nbytes)))
    tensors = {name.replace(".0.", f".{n}."): parts[name] for n in numbers for name in parts}
    save_folder(replace(layer, tensors=tensors), folder)


def gigabytes_in(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.iterdir()) / 1e9


def compare(folder: Path, format: str, rounds: int, *, quantize: bool) -> None:
    source, plain, copy = (folder / name for name in ("source", "plain", "copy"))
    runs: dict[str, list[Run]] = defaultdict(list)
    for _ in range(rounds):
        shutil.rmtree(plain, ignore_errors=True)
        run_command("cat", *source.iterdir())
        runs["dequantize"].append(run_command(*WEIGHTSMITH, "dequantize", source, plain))
        evict(source)
        run_command("cat", *plain.iterdir())
        copied, synced = run_command("cp", "-r", plain, copy), run_command("sync", *copy.iterdir())
        runs["cp"].append(copied)
        runs["cp and sync"].append(copied._replace(seconds=copied.seconds + synced.seconds))
        shutil.rmtree(copy)
        if quantize:
            command = *WEIGHTSMITH, "quantize", plain, copy, "--format", format
            runs["quantize"].append(run_command(*command))
            shutil.rmtree(copy)
        runs["importing torch"].append(run_command(sys.executable, "-c", "import torch"))
    print(f"{format}: {gigabytes_in(source):.1f} GB to {gigabytes_in(plain):.1f} GB of bfloat16")
    print_runs(runs, "cp")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--gigabytes", type=float, default=4)
    parser.add_argument("--format", default="block-fp8")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--folder", type=Path, help="on the disk to measure; default: the temporary"
    )
    parser.add_argument("--quantize", action="store_true", help="time the way back too")
    parser.add_argument("--write", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.write:
        write_model(options.write, options.gigabytes, options.format)
        return
    with tempfile.TemporaryDirectory(dir=options.folder) as scratch:
        keep_bytecode_in(Path(scratch, "bytecode"))
        run_command(sys.executable, *sys.argv, "--write", Path(scratch, "source"))
        compare(Path(scratch), options.format, options.rounds, quantize=options.quantize)


if __name__ == "__main__":
    main()
