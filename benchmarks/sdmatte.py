"""SDMatte beside its official code: time, peak memory, and the largest difference in alpha.

With the released weights this is also the check that we reproduce them. It needs a clone of
https://github.com/vivoCameraResearch/SDMatte, and an environment with Weightsmith,
diffusers==0.30.3, transformers==4.45.1 and opencv-python-headless.
"""

from __future__ import annotations

import argparse
import importlib
import json
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from processes import peak_bytes, run_side
from torch import Tensor

from weightsmith import load_sdmatte, load_weights, open_checkpoint
from weightsmith.matting.hints import Hint
from weightsmith.matting.images import load_mask, load_photo
from weightsmith.matting.resize import resize_bilinear
from weightsmith.matting.sdmatte.config import SDMatteConfig
from weightsmith.matting.sdmatte.prompts import Prompt, draw_prompt
from weightsmith.matting.sdmatte.text import tokenize

SAMPLES = Path(__file__).resolve().parents[1] / "samples"
TOLERANCE = 1e-3
OFFICIAL_PROMPT_NAMES = {
    "box": ("bbox_mask", "bbox_coords"),
    "mask": ("mask", "mask_coords"),
    "points": ("point_mask", "point_coords"),
}

Predict = Callable[[Tensor, Prompt], Tensor]


def ours(arguments: argparse.Namespace) -> Predict:
    return load_sdmatte(arguments.weights, device="cpu").predict


def official(arguments: argparse.Namespace) -> Predict:
    """Build the official model as its config does, with its CUDA calls pointed at the CPU."""
    sys.path.insert(0, str(arguments.official))
    for name in ("utils.logger", "utils.evaluate"):  # for training; they need detectron2
        sys.modules[name] = ModuleType(name)
    code: Any = importlib.import_module("modeling.SDMatte.meta_arch")
    config = SDMatteConfig()
    image_name, coordinates_name = OFFICIAL_PROMPT_NAMES[arguments.prompt]

    class Model(code.SDMatte):  # type: ignore[misc]
        def init_submodule(self, *_: object) -> None:
            self.text_encoder = code.CLIPTextModel(code.CLIPTextConfig(**asdict(config.text)))
            self.vae = code.AutoencoderKL(
                **asdict(config.vae),
                down_block_types=["DownEncoderBlock2D"] * 4,
                up_block_types=["UpDecoderBlock2D"] * 4,
            )
            self.unet = code.CustomUNet(
                **asdict(config.unet), use_linear_projection=True, bbox_time_embed_dim=320
            )
            self.tokenizer = EmptyCaption()

    model = Model(
        None,
        aux_input=image_name,
        use_aux_input=True,
        use_encoder_hidden_states_list=[False, True, False],
    ).eval()
    load_weights(model, open_checkpoint(arguments.weights))
    new_tensor = torch.tensor

    def predict(image: Tensor, prompt: Prompt) -> Tensor:
        data = {
            "image": (image.permute(2, 0, 1)[None] * 2 - 1).contiguous(),
            image_name: prompt.image[None, None] * 2 - 1,
            coordinates_name: prompt.coordinates[None],
            "is_trans": torch.tensor([0]),
        }
        with (
            patch.object(Tensor, "cuda", lambda tensor: tensor),
            patch.object(torch, "tensor", lambda values, **_: new_tensor(values)),
        ):
            alpha: Tensor = model(data)[0, 0]
        return alpha

    return predict


class EmptyCaption:
    """Stands in for the tokenizer, whose files the empty caption does not need."""

    model_max_length = 77

    def __call__(self, *_: object, **__: object) -> SimpleNamespace:
        ids = torch.as_tensor([tokenize("", None)])
        return SimpleNamespace(input_ids=SimpleNamespace(to=lambda device: ids))


@torch.no_grad()
def measure(arguments: argparse.Namespace) -> None:
    size = arguments.size
    image = resize_bilinear(load_photo(SAMPLES / "photo.png").pixels, size, size)
    hint = Hint(mask=load_mask(SAMPLES / "mask.png"))
    prompt = draw_prompt(hint, arguments.prompt, size, size, size, seed=0)
    predict = {"ours": ours, "official": official}[arguments.side](arguments)
    start = time.perf_counter()
    alpha = predict(image, prompt)
    seconds = time.perf_counter() - start
    np.save(arguments.alpha, alpha.numpy())
    print(json.dumps({"seconds": seconds, "peak_bytes": peak_bytes()}))


def compare() -> None:
    figures, alphas = {}, []
    with tempfile.TemporaryDirectory() as folder:
        for side in ("official", "ours"):
            figures[side] = run_side(__file__, side, "--alpha", f"{folder}/{side}.npy")
            alphas.append(np.load(f"{folder}/{side}.npy"))
            seconds, peak = figures[side].values()
            print(f"{side:9} {seconds:6.1f} s, peak {peak / 1e9:5.2f} GB", flush=True)
    theirs, mine = figures.values()
    difference = np.abs(alphas[0] - alphas[1]).max()
    print(
        f"{theirs['seconds'] / mine['seconds']:.2f} times as fast, in "
        f"{mine['peak_bytes'] / theirs['peak_bytes']:.2f} of the memory, "
        f"on {torch.get_num_threads()} threads. Alphas differ by {difference:.1e} at most."
    )
    if not difference <= TOLERANCE:
        sys.exit(f"That is more than {TOLERANCE}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights", type=Path, help="SDMatte.pth, or weights of the same sizes")
    parser.add_argument("official", type=Path, help="a clone of the official repository")
    parser.add_argument("--size", type=int, default=1024)
    parser.add_argument("--prompt", choices=OFFICIAL_PROMPT_NAMES, default="box")
    parser.add_argument("--side", help=argparse.SUPPRESS)
    parser.add_argument("--alpha", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.side:
        measure(arguments)
    else:
        compare()


if __name__ == "__main__":
    main()
