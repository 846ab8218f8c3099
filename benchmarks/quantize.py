"""Compare our GGUF encoders with ggml's own, in error and in speed on one thread.

    LLAMA_CPP=PREFIX python benchmarks/quantize.py [--only TYPE ...] [--values N]

Each model gives the first values of every matrix. gguf's reader decodes both sides. Errors are
ratios of ‖decoded − original‖, and times the fastest of interleaved rounds, in CPU time.
"""

from __future__ import annotations

import argparse
from functools import partial
from time import process_time
from timeit import timeit

import torch
from huggingface_hub import hf_hub_download
from safetensors import safe_open
from torch import Tensor

from weightsmith.core.scheme import Scheme
from weightsmith.kernels.devices import CPU
from weightsmith.kernels.quantize.encode import GGUF_ENCODED, encode
from weightsmith.kernels.workspace import Workspace
from weightsmith.tests.kernels.quantize import ggml

MODELS = (
    "HuggingFaceTB/SmolLM2-135M",  # the search's trials were chosen on this one
    "facebook/sam2.1-hiera-tiny",
    "google-t5/t5-small",
    "google/vit-base-patch16-224",
)
BLOCK, TIMED_VALUES, ROUNDS = 256, 1 << 21, 3


def matrices(model: str, values: int) -> list[Tensor]:
    """Return float32 [values / 256, 256] from each matrix that has so many."""
    with safe_open(hf_hub_download(model, "model.safetensors"), "pt") as file:
        weights = map(file.get_tensor, file.keys())
        large = (each for each in weights if each.ndim > 1 and each.numel() >= values)
        return [each.flatten()[:values].float().view(-1, BLOCK).clone() for each in large]


def ours(weight: Tensor, name: str) -> Tensor:
    return encode(weight, Scheme.of_blocks(name), Workspace(CPU)).parts["codes"]


def error_ratios(weights: list[Tensor], name: str) -> tuple[float, float]:
    """Return the mean and the worst ratio."""
    ratios = torch.tensor(
        [
            ggml.squared_error(ours(weight, name), weight, name)
            / ggml.squared_error(ggml.quantized(weight, name), weight, name)
            for weight in weights
        ]
    ).sqrt()
    return ratios.mean().item(), ratios.max().item()


def speeds(weight: Tensor, name: str) -> list[float]:
    """Return ggml's and ours, in millions of weights a second."""
    sides = [partial(side, weight, name) for side in (ggml.quantized, ours)]
    rounds = [[timeit(side, timer=process_time, number=1) for side in sides] for _ in range(ROUNDS)]
    return [weight.numel() / min(seconds) / 1e6 for seconds in zip(*rounds, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--only", nargs="+", choices=GGUF_ENCODED, default=GGUF_ENCODED)
    parser.add_argument("--values", type=int, default=1 << 15, help="from each matrix")
    options = parser.parse_args()
    torch.set_num_threads(1)
    samples = [matrices(model, options.values) for model in MODELS]
    timed = torch.cat(samples[-1])[: TIMED_VALUES // BLOCK]
    titles = (f"{model} ({len(each)})" for model, each in zip(MODELS, samples, strict=True))
    print("Type", *titles, "Worst matrix", "ggml, M/s", "Ours, M/s", "Speed", sep=" | ")
    for name in options.only:
        means, worst = zip(*(error_ratios(weights, name) for weights in samples), strict=True)
        theirs, own = speeds(timed, name)
        errors = (f"{ratio:.3f}" for ratio in (*means, max(worst)))
        print(name, *errors, f"{theirs:.0f}", f"{own:.0f}", f"{own / theirs:.2f}×", sep=" | ")


if __name__ == "__main__":
    main()
