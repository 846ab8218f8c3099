"""Time a sampling step of a packed Flux beside ComfyUI-GGUF and plain weights, and weigh it.

python benchmarks/sampling.py path/to/ComfyUI path/to/ComfyUI-GGUF

The model has random Q4_K blocks, and one block of each kind. Times are the least CPU time of one
thread, with the sides taking turns. Memory is what loading and one small step add to a new process.
"""

from __future__ import annotations

import argparse
import importlib
import json
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import torch
from processes import added_bytes, run_side

from weightsmith import open_checkpoint
from weightsmith.tests.gguf_files import gguf_writer
from weightsmith.tests.nodes import synthetic

KIND = gguf.GGMLQuantizationType.Q4_K
OURS, PEER, PLAIN = "Weightsmith", "ComfyUI-GGUF", "plain"
LORA_COUNT, TEXT_TOKENS, MIB = 4, 32, 2**20


def write_flux(path: Path, width: int) -> None:
    """Widen the tests' Flux, and quantize the matrices of its blocks, as published files do."""
    random, factor = np.random.default_rng(0), width // synthetic.WIDTH
    with gguf_writer(path, "flux") as writer:
        for name, small in synthetic.flux(context=100, pooled=100).items():
            is_wide = [n % synthetic.WIDTH == 0 and "_norm" not in name for n in small.shape]
            shape = [
                n * factor if wide else n for n, wide in zip(small.shape, is_wide, strict=True)
            ]
            if name == "time_in.in_layer.weight":
                shape[1] = small.shape[1]
            if len(shape) == 2 and "blocks." in name:
                blocks = random.integers(256, size=(shape[0], shape[1] // 256, 144), dtype=np.uint8)
                blocks[..., :4] = np.array([5e-5, 4e-4], np.float16).view(np.uint8)
                writer.add_tensor(name, blocks.reshape(shape[0], -1), raw_dtype=KIND)
            else:
                values = random.standard_normal(shape, np.float32) / 30
                writer.add_tensor(
                    name, values.astype(np.float16 if values.ndim > 1 else np.float32)
                )


def loaders(options: argparse.Namespace, path: Path) -> dict[str, Any]:
    sys.path[:0] = [str(options.comfyui), str(options.peer.parent)]
    flags = importlib.import_module("comfy.cli_args").args
    flags.cpu = flags.use_pytorch_cross_attention = True
    flags.bf16_unet = options.dtype == "bfloat16"
    memory = importlib.import_module("comfy.model_management")
    memory.should_use_bf16 = lambda *_, **__: flags.bf16_unet  # type: ignore[attr-defined]
    importlib.import_module("folder_paths").add_model_folder_path("unet", str(path.parent))
    peer = importlib.import_module(f"{options.peer.name}.nodes").UnetLoaderGGUF()
    from weightsmith.convert.dequantize import dequantize
    from weightsmith.nodes.host.building import build_model

    return {
        PLAIN: lambda: build_model(dequantize(open_checkpoint(path), dtype=options.dtype)[0], {})[
            0
        ],
        OURS: lambda: build_model(open_checkpoint(path), {})[0],
        PEER: lambda: peer.load_unet(path.name)[0],
    }


def with_loras(model: Any, rank: int) -> Any:
    """Add LoRAs on every matrix of the blocks."""
    torch.manual_seed(0)
    for _ in range(LORA_COUNT):
        file = {}
        for name, layer in model.model.named_modules():
            if "blocks." in name and hasattr(layer, "in_features"):
                file[f"{name}.lora_up.weight"] = torch.randn(layer.out_features, rank).half() / 50
                file[f"{name}.lora_down.weight"] = torch.randn(rank, layer.in_features).half() / 50
        model = importlib.import_module("comfy.sd").load_lora_for_models(model, None, file, 1, 0)[0]
    return model


def step(model: Any, tokens: int) -> tuple[float, torch.Tensor]:
    """Return the CPU seconds and the result of a pass. `tokens` includes the text's."""
    importlib.import_module("comfy.model_management").load_models_gpu([model])
    torch.manual_seed(0)
    x = torch.randn(1, 16, 16, (tokens - TEXT_TOKENS) // 4)
    text, pooled = torch.randn(1, TEXT_TOKENS, 100), torch.randn(1, 100)
    start = time.process_time()
    out = model.model.apply_model(x, torch.tensor([0.5]), c_crossattn=text, y=pooled)
    return time.process_time() - start, out


def compare_steps(options: argparse.Namespace, path: Path) -> None:
    sides = loaders(options, path)
    models = {name: load() for name, load in sides.items()}
    models |= {
        f"{n}, {LORA_COUNT} LoRAs": with_loras(sides[n](), options.rank) for n in (OURS, PEER)
    }
    for tokens in options.tokens:
        count = options.rounds * (3 if tokens < 1000 else 1)
        rounds = [{name: step(each, tokens) for name, each in models.items()} for _ in range(count)]
        best = {name: min(each[name][0] for each in rounds) for name in models}
        print(f"\n{f'{tokens:,} tokens':24}{'seconds':>8}{'over plain':>12}{'differs by':>12}")
        for name, seconds in best.items():
            out, plain = rounds[0][name][1], rounds[0][PLAIN][1]
            error = (out - plain).norm() / plain.norm()
            print(f"{name:24}{seconds:8.3f}{seconds / best[PLAIN]:11.2f}×{error:12.1e}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("comfyui", type=Path)
    parser.add_argument("peer", type=Path)
    parser.add_argument("--width", type=int, default=1024, help="Flux.1 has 3072")
    parser.add_argument("--tokens", type=int, nargs="*", default=[256, 4096])
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--rank", type=int, default=16)
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32")
    parser.add_argument("--memory", action="store_true", help="also measure peak memory")
    parser.add_argument("--side", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    torch.set_num_threads(1)
    if options.side:
        load = loaders(options, Path(options.side[1]))[options.side[0]]
        print(json.dumps({"bytes": added_bytes(lambda: step(load(), 2 * TEXT_TOKENS))}))
        return
    with tempfile.TemporaryDirectory() as folder:
        write_flux(path := Path(folder, "flux.gguf"), options.width)
        size, weigh = path.stat().st_size, partial(run_side, __file__)
        for side in (OURS, PEER) if options.memory else ():
            added = weigh(side, str(path))["bytes"]
            print(f"{side:14}adds {added / MIB:.0f} MiB, {added / size:.2f}× the file", flush=True)
        if options.tokens:
            compare_steps(options, path)


if __name__ == "__main__":
    with torch.inference_mode():
        main()
