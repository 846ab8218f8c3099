"""Time and peak memory above the imports of `reshard`, beside cutting the model in memory."""

from __future__ import annotations

import argparse
import json
import os
import shutil
import tempfile
import time
from pathlib import Path

import torch
from processes import peak_bytes, run_side
from safetensors.torch import load_file

from weightsmith import Checkpoint, Layout, TensorInfo, reshard, save_folder
from weightsmith.core.dtypes import DTYPES
from weightsmith.loaders.tensors.lazy import Derived

# The sizes of Llama 3.2 1B.
HIDDEN, INNER, KEYS, KV_HEADS, TOKENS = 2048, 8192, 512, 8, 128_256
LAYER = {
    "input_layernorm": (HIDDEN,),
    "self_attn.q_proj": (HIDDEN, HIDDEN),
    "self_attn.k_proj": (KEYS, HIDDEN),
    "self_attn.v_proj": (KEYS, HIDDEN),
    "self_attn.o_proj": (HIDDEN, HIDDEN),
    "post_attention_layernorm": (HIDDEN,),
    "mlp.gate_proj": (INNER, HIDDEN),
    "mlp.up_proj": (INNER, HIDDEN),
    "mlp.down_proj": (HIDDEN, INNER),
}
# Each step reads one folder and writes another.
STEPS = {
    "in memory, to TP 2": ("hf", "peer"),
    "to TP 2": ("hf", "tp2"),
    "TP 2 to TP 4, PP 2": ("tp2", "tp4"),
    "TP 4, PP 2 to hf": ("tp4", "back"),
    "to dcp": ("back", "dcp"),
    "dcp to hf": ("dcp", "again"),
}


def write_model(folder: Path, layers: int) -> None:
    shapes = {"embed_tokens": (TOKENS, HIDDEN), "norm": (HIDDEN,)} | {
        f"layers.{n}.{name}": shape for n in range(layers) for name, shape in LAYER.items()
    }
    noise = torch.randn(HIDDEN, dtype=torch.bfloat16)

    def tensor(shape: tuple[int, ...]) -> Derived:
        info = TensorInfo(DTYPES["bfloat16"], shape)
        return Derived(info, lambda: noise.repeat(info.numel // HIDDEN).view(shape))

    tensors = {f"model.{name}.weight": tensor(shape) for name, shape in shapes.items()}
    config = {"model_type": "llama", "num_hidden_layers": layers, "tie_word_embeddings": True}
    config |= {"num_attention_heads": 32, "num_key_value_heads": KV_HEADS}
    save_folder(Checkpoint(folder, "synthetic", tensors, (), config=config), folder / "hf")


def cut_in_memory(source: Path, target: Path, layers: int) -> None:
    """What converters usually do: load everything, fuse, split, and torch.save each rank."""
    whole = {k: v for file in source.glob("*.safetensors") for k, v in load_file(file).items()}
    for n in range(layers):
        for start, parts, turns in (("self_attn", "q k v", KV_HEADS), ("mlp", "gate up", 2)):
            names = [f"model.layers.{n}.{start}.{part}_proj.weight" for part in parts.split()]
            fused = torch.cat([whole.pop(name).view(turns, -1, HIDDEN) for name in names], dim=1)
            whole[names[0]] = fused.flatten(0, 1)
    target.mkdir()
    for rank in range(2):
        ours = {
            name: t.chunk(2, int("o_proj" in name or "down" in name))[rank].clone()
            if t.ndim > 1
            else t
            for name, t in whole.items()
        }
        with (target / f"{rank}.pt").open("wb") as file:
            torch.save({"model": ours}, file)
            os.fsync(file.fileno())


def measure(side: str, folder: Path, layers: int) -> None:
    source, target = STEPS[side]
    stages = layers // 2, layers - layers // 2
    layouts = {"tp2": Layout(tp_size=2), "tp4": Layout((stages,), tp_size=4)}
    start, cpu, before = time.perf_counter(), time.process_time(), peak_bytes()
    if target == "peer":
        cut_in_memory(folder / source, folder / target, layers)
    else:
        form = "dcp" if target == "dcp" else "hf"
        reshard(folder / source, folder / target, layouts.get(target) or form)
    times = {"seconds": time.perf_counter() - start, "cpu": time.process_time() - cpu}
    print(json.dumps({**times, "bytes": peak_bytes() - before}))
    shutil.rmtree(folder / (target if target == "peer" else source))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=4, help="of 122 MB each")
    parser.add_argument("--side", help=argparse.SUPPRESS)
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.side:
        measure(arguments.side, arguments.folder, arguments.layers)
        return
    with tempfile.TemporaryDirectory() as folder:
        write_model(Path(folder), arguments.layers)
        total = sum(file.stat().st_size for file in Path(folder, "hf").iterdir())
        print(f"{total / 1e9:.2f} GB; the largest tensor is {2 * TOKENS * HIDDEN / 1e6:.0f} MB.")
        for side in STEPS:
            seconds, cpu, peak = run_side(__file__, side, "--folder", folder).values()
            print(f"{side:20} {seconds:5.1f} s, {cpu:4.1f} s of CPU, {peak / 1e6:5.0f} MB at peak")


if __name__ == "__main__":
    main()
