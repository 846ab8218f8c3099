"""Peak memory above the imports of merging a LoRA, quantizing and saving, as the model grows."""

from __future__ import annotations

import argparse
import json
import tempfile
import time
from pathlib import Path

import torch
from processes import added_bytes, run_side
from safetensors.torch import save_file

from weightsmith import (
    Checkpoint,
    TensorInfo,
    merge_lora,
    open_checkpoint,
    quantize,
    save_checkpoint,
)
from weightsmith.core.dtypes import DTYPES
from weightsmith.loaders.tensors.lazy import Derived

WIDTH, RANK = 3072, 16
# Flux's single block, which has its largest tensor.
BLOCK = {
    "linear1": (7 * WIDTH, WIDTH),
    "linear2": (WIDTH, 5 * WIDTH),
    "modulation.lin": (3 * WIDTH, WIDTH),
}
SIDES = ("save", "comfy-fp8")


def write_files(folder: Path, blocks: int) -> None:
    shapes = {f"single_blocks.{n}.{name}": s for n in range(blocks) for name, s in BLOCK.items()}
    noise = torch.randn(WIDTH, dtype=torch.bfloat16)

    def tensor(shape: tuple[int, int]) -> Derived:
        info = TensorInfo(DTYPES["bfloat16"], shape)
        return Derived(info, lambda: noise.repeat(info.numel // WIDTH).view(shape))

    tensors = {f"{name}.weight": tensor(shape) for name, shape in shapes.items()}
    tensors["time_in.in_layer.weight"] = tensor((WIDTH, 256))
    save_checkpoint(Checkpoint(folder, "synthetic", tensors, ()), folder / "base.safetensors")
    lora = {}
    for name, (rows, columns) in shapes.items():
        layer = f"lora_unet_{name.replace('.', '_')}"
        lora[f"{layer}.lora_up.weight"] = torch.randn(rows, RANK).half() / 10
        lora[f"{layer}.lora_down.weight"] = torch.randn(RANK, columns).half() / 10
    save_file(lora, folder / "lora.safetensors")


def measure(side: str, folder: Path) -> None:
    def work() -> None:
        base = open_checkpoint(folder / "base.safetensors")
        view, _ = merge_lora(base, folder / "lora.safetensors")
        view = view if side == "save" else quantize(view, side, device="cpu")[0]
        save_checkpoint(view, folder / "out.safetensors", overwrite=True)

    start = time.process_time()
    peak = added_bytes(work)
    print(json.dumps({"cpu": time.process_time() - start, "bytes": peak}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--blocks", type=int, nargs="+", default=[2, 12], help="of 283 MB each")
    parser.add_argument("--side", help=argparse.SUPPRESS)
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.side:
        measure(arguments.side, arguments.folder)
        return
    for blocks in arguments.blocks:
        with tempfile.TemporaryDirectory() as folder:
            write_files(Path(folder), blocks)
            size = Path(folder, "base.safetensors").stat().st_size
            for side in SIDES:
                cpu, peak = run_side(__file__, side, "--folder", folder).values()
                print(f"{size / 1e9:5.2f} GB, {side:10} {cpu:5.1f} s of CPU, {peak / 1e6:4.0f} MB")


if __name__ == "__main__":
    main()
