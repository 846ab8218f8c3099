"""Opening and converting a training pickle of 1 GB of weights and 1 GB of optimizer state."""

from __future__ import annotations

import argparse
import json
import tempfile
import time
from pathlib import Path

from processes import peak_bytes, run_side

ROUNDS = 3


def write_pickle(path: Path, layers: int) -> int:
    """Return the size of the largest tensor."""
    import torch

    rows = 10**9 // 4 // 1024 // layers
    model = {f"layers.{index}.weight": torch.rand(rows, 1024) for index in range(layers)}
    state = {index: {"exp_avg": torch.rand(rows, 1024)} for index in range(layers)}
    torch.save({"model": model, "optimizer": {"state": state, "param_groups": []}}, path)
    return rows * 1024 * 4


def measure(side: str, path: Path) -> None:
    if side == "torch.load":
        import torch
    else:
        import numpy  # noqa: F401  (converting imports it, and imports are not counted)

        from weightsmith import open_checkpoint, save_checkpoint

    start, before = time.perf_counter(), peak_bytes()
    if side == "torch.load":
        names = list(torch.load(path, weights_only=True)["model"])
    else:
        checkpoint = open_checkpoint(path)
        names = list(checkpoint.shapes)
    if side == "convert":
        save_checkpoint(checkpoint, path.with_suffix(".safetensors"), overwrite=True)
    seconds = time.perf_counter() - start
    print(json.dumps({"seconds": seconds, "bytes": peak_bytes() - before, "tensors": len(names)}))


def compare(layers: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "training.pth")
        largest = write_pickle(path, layers)
        sides = ("torch.load", "open", "convert")
        rounds = [
            {side: run_side(__file__, side, "--file", str(path)) for side in sides}
            for _ in range(ROUNDS)
        ]
    seconds = {side: min(figures[side]["seconds"] for figures in rounds) for side in sides}
    for side in sides:
        peak = max(figures[side]["bytes"] for figures in rounds)
        print(f"{side:11} {seconds[side]:6.3f} s, {peak / 1e6:6.0f} MB above the imports")
    print(
        f"Opening takes {seconds['open'] / seconds['torch.load']:.3f} of torch.load's time. "
        f"The largest of {layers} weights is {largest / 1e6:.0f} MB."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=250, help="how many weights share the GB")
    parser.add_argument("--side", help=argparse.SUPPRESS)
    parser.add_argument("--file", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.side:
        measure(arguments.side, arguments.file)
    else:
        compare(arguments.layers)


if __name__ == "__main__":
    main()
