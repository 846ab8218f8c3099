"""SDMatte beside its official code: loading, a first prompt, and a further one on the same image.

Each round runs each side in a process of its own, on Linux. Imports are not timed, and the weights
are read into the page cache first. The official code keeps nothing between prompts, so its one
prediction counts for both rows.

With the released weights this is also the check that we reproduce them. It needs a clone of
https://github.com/vivoCameraResearch/SDMatte, and diffusers==0.30.3, transformers==4.45.1 and
opencv-python-headless, either installed or in the folder that --packages names.
"""

from __future__ import annotations

import argparse
import json
import pickle
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import official_sdmatte  # type: ignore[import-not-found]
import torch
from processes import peak_bytes, reset_peak, run_side
from torch import Tensor

from weightsmith import load_sdmatte, load_weights, open_checkpoint
from weightsmith.matting.hints import Hint
from weightsmith.matting.pictures.images import load_mask, load_photo
from weightsmith.matting.pictures.resize import resize_bilinear
from weightsmith.matting.sdmatte.loading import find_config
from weightsmith.matting.sdmatte.prompts import Prompt, draw_prompt

SAMPLES = Path(__file__).resolve().parents[1] / "samples"
TOLERANCE = 1e-3
# Each row's label, our step, and the official step that it is held against.
ROWS = (
    ("File to model", "load", "load"),
    ("First prompt", "first", "first"),
    ("Further prompt", "further", "first"),
)

Figures = dict[str, float]


@contextmanager
def step(figures: Figures, name: str) -> Iterator[None]:
    """Record the time, the peak resident memory and what was read from disk during one step."""
    reset_peak()
    blocks, start = resource.getrusage(resource.RUSAGE_SELF).ru_inblock, time.perf_counter()
    yield
    figures[f"{name} seconds"] = time.perf_counter() - start
    figures[f"{name} peak"] = peak_bytes()
    figures[f"{name} disk"] = 512 * (resource.getrusage(resource.RUSAGE_SELF).ru_inblock - blocks)


def inputs(size: int, kind: str) -> tuple[Tensor, Prompt, Prompt]:
    """Return the sample photo, its prompt, and another of the same area: that one upside down."""
    image = resize_bilinear(load_photo(SAMPLES / "photo.png").pixels, size, size)
    mask = load_mask(SAMPLES / "mask.png")
    first, further = (
        draw_prompt(Hint(mask=region), kind, size, size, size, seed=0)
        for region in (mask, mask.flip(0, 1))
    )
    assert not torch.equal(first.image, further.image)
    return image, first, further


def ours(arguments: argparse.Namespace, figures: Figures) -> Tensor:
    from transformers import CLIPTextModel  # noqa: F401  (loading would import it)

    image, first, further = inputs(arguments.size, arguments.prompt)
    with step(figures, "load"):
        model = load_sdmatte(arguments.weights, device="cpu")
    with step(figures, "first"):
        alpha = model.predict(image, first)
    with step(figures, "further"):
        model.predict(image, further)
    return alpha


def official(arguments: argparse.Namespace, figures: Figures) -> Tensor:
    if arguments.packages:
        sys.path.insert(0, str(arguments.packages))
    image, first, _ = inputs(arguments.size, arguments.prompt)
    checkpoint = open_checkpoint(arguments.weights)
    model_class = official_sdmatte.import_model(arguments.official, find_config(checkpoint))
    model = None
    if arguments.weights.suffix == ".pth":
        with suppress(pickle.UnpicklingError), step(figures, "load"):
            content = torch.load(arguments.weights, map_location="cpu", weights_only=True)
            model = official_sdmatte.construct(model_class, arguments.prompt)
            model.load_state_dict(content.get("model", content), strict=False)
            del content
    if model is None:  # torch.load cannot read it safely, so there is no loading to compare
        model = official_sdmatte.construct(model_class, arguments.prompt)
        load_weights(model, checkpoint)
    with step(figures, "first"):
        alpha: Tensor = official_sdmatte.predict(model, arguments.prompt, image, first)
    return alpha


@torch.no_grad()
def measure(arguments: argparse.Namespace) -> None:
    figures: Figures = {}
    with arguments.weights.open("rb", buffering=0) as file:
        while file.read(1 << 20):
            pass
    alpha = {"ours": ours, "official": official}[arguments.side](arguments, figures)
    np.save(arguments.alpha, alpha.numpy())
    print(json.dumps(figures))


def print_row(label: str, mine: str, other: str, rounds: list[tuple[Figures, Figures]]) -> None:
    theirs, our = zip(*rounds, strict=True)
    if f"{other} seconds" not in theirs[0]:
        print(f"{label:15} not compared: torch.load does not read this file.")
        return
    cells, peaks = [], []
    for runs, name in ((theirs, other), (our, mine)):
        seconds = statistics.median(run[f"{name} seconds"] for run in runs)
        peaks.append(max(run[f"{name} peak"] for run in runs))
        cells.append(f"{seconds:7.1f} s {peaks[-1] / 1e9:5.1f} GB")
    ratios = [a[f"{other} seconds"] / b[f"{mine} seconds"] for a, b in rounds]
    print(
        f"{label:15}{''.join(cells)} {statistics.median(ratios):6.2f}× "
        f"({min(ratios):5.2f} to {max(ratios):5.2f}) {peaks[1] / peaks[0]:7.2f}"
    )


def compare(arguments: argparse.Namespace) -> None:
    rounds, differences = [], []
    with tempfile.TemporaryDirectory() as folder:
        paths = {side: f"{folder}/{side}.npy" for side in ("official", "ours")}
        for _ in range(arguments.rounds):
            theirs, mine = (run_side(__file__, side, "--alpha", paths[side]) for side in paths)
            rounds.append((theirs, mine))
            differences.append(np.abs(np.load(paths["official"]) - np.load(paths["ours"])).max())
    share = inputs(arguments.size, arguments.prompt)[1].image.mean()
    print(
        f"{arguments.size}², a {arguments.prompt} prompt over {share:.0%} of the frame, float32, "
        f"{torch.get_num_threads()} threads, medians of {arguments.rounds}."
    )
    print(f"{'Official':>33}{'Weightsmith':>18}{'Speed (range)':>25}{'Memory':>8}")
    for row in ROWS:
        print_row(*row, rounds)
    for side, runs in zip(paths, zip(*rounds, strict=True), strict=True):
        if (disk_bytes := max(run.get("load disk", 0) for run in runs)) > 1e8:
            print(f"Loading ({side}) read {disk_bytes / 1e9:.1f} GB that the page cache had lost.")
    print(f"The first prompt's alphas differ by {np.max(differences):.1e} at most.")
    if not np.max(differences) <= TOLERANCE:
        sys.exit(f"That is more than {TOLERANCE}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights", type=Path, help="SDMatte or LiteSDMatte, released or synthetic")
    parser.add_argument("official", type=Path, help="a clone of the official repository")
    parser.add_argument("--packages", type=Path, help="a folder with the official code's packages")
    parser.add_argument("--size", type=int, default=1024)
    parser.add_argument("--prompt", choices=official_sdmatte.PROMPT_NAMES, default="box")
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--side", help=argparse.SUPPRESS)
    parser.add_argument("--alpha", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.side:
        measure(arguments)
    else:
        compare(arguments)


if __name__ == "__main__":
    main()
