"""Compare the solver and the foreground with a warm PyMatting, or time them on large photos.

    python benchmarks/solver.py IMAGES [--megapixels 1 12] [--rough]
    python benchmarks/solver.py --scaling [--megapixels 2 20 48]

IMAGES holds one folder per image, with image.png, trimap.png, rough_mask.png, alpha.png and
foreground.png. They are resized, so a synthetic composite drawn at the full size goes with them.
With OMP_NUM_THREADS=1 the times are CPU times, which other programs disturb far less. Linux only.
"""

from __future__ import annotations

import argparse
import contextlib
import io
import json
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from processes import peak_bytes, reset_peak, return_free_memory, run_side
from torch import Tensor

from weightsmith import matte
from weightsmith.matting.solver.trimap import trimap_from_mask
from weightsmith.tests.matting.composites import make_composite

Layers = tuple[Tensor, Tensor]  # alpha [H, W] and foreground [H, W, 3]


class Case(NamedTuple):
    name: str
    pixels: Tensor
    trimap: Tensor
    mask: Tensor
    truth: Layers


def synthetic(megapixels: float) -> Case:
    height = round((megapixels * 1e6 / 1.5) ** 0.5)
    made = make_composite(height, height * 3 // 2)
    trimap = made.trimap(margin=max(6, height // 70))
    return Case("synthetic", made.pixels, trimap, made.rough_mask(), (made.alpha, made.foreground))


def stored(folder: Path, megapixels: float) -> Case:
    """Read a folder's images, at their own size if `megapixels` is 0."""

    def read(name: str, mode: str, filter: Image.Resampling = Image.Resampling.BICUBIC) -> Tensor:
        with Image.open(folder / f"{name}.png") as file:
            scale = (megapixels * 1e6 / (file.width * file.height)) ** 0.5 or 1
            size = round(file.width * scale), round(file.height * scale)
            return torch.from_numpy(np.array(file.convert(mode).resize(size, filter))) / 255

    trimap = read("trimap", "L", Image.Resampling.NEAREST)
    trimap[(trimap > 0) & (trimap < 1)] = 0.5
    truth = read("alpha", "L"), read("foreground", "RGB")
    return Case(folder.name, read("image", "RGB"), trimap, read("rough_mask", "L"), truth)


def cases(images: Path, megapixels: float, only: str) -> Iterator[Case]:
    for folder in sorted(path.parent for path in images.glob("*/alpha.png")):
        if only in folder.name:
            yield stored(folder, megapixels)
    if only in "synthetic":
        yield synthetic(megapixels or 0.24)


def ours(case: Case, rough: bool) -> Callable[[], Layers]:
    mask, trimap = (case.mask, None) if rough else (None, case.trimap)

    def work() -> Layers:
        cutout = matte(case.pixels, mask=mask, trimap=trimap)
        return cutout.alpha, cutout.foreground

    return work


def theirs(case: Case, rough: bool) -> Callable[[], Layers]:
    """PyMatting takes no mask, so it gets a band of 1/42 of the shorter side around one."""
    from pymatting import estimate_alpha_cf, estimate_foreground_ml

    pixels = case.pixels.double().numpy()
    trimap = (trimap_from_mask(case.mask) if rough else case.trimap).double().numpy()

    def work() -> Layers:
        with contextlib.redirect_stdout(io.StringIO()):  # it prints advice on its preconditioner
            alpha = estimate_alpha_cf(pixels, trimap)
        return torch.from_numpy(alpha), torch.from_numpy(estimate_foreground_ml(pixels, alpha))

    return work


def clock() -> float:
    return time.process_time() if torch.get_num_threads() == 1 else time.perf_counter()


def measure(work: Callable[[], Layers], truth: Layers) -> tuple[float, float, float, float]:
    """Return seconds, peak MB above the start, and the SAD of alpha and of alpha × foreground."""
    return_free_memory()  # or reusing freed memory would not count
    reset_peak()
    before, start = peak_bytes(), clock()
    alpha, foreground = work()
    seconds, peak = clock() - start, peak_bytes() - before
    colours = alpha[..., None] * foreground - truth[0][..., None] * truth[1]
    errors = (alpha - truth[0]).abs().sum(), colours.abs().sum() / 3
    return seconds, peak / 1e6, float(errors[0]) / 1000, float(errors[1]) / 1000


def compare(case: Case, rough: bool, rounds: int) -> None:
    sides = ours(case, rough), theirs(case, rough)
    runs = np.array([[measure(side, case.truth) for side in sides] for _ in range(rounds)])
    ratios = runs[:, 1, 0] / runs[:, 0, 0]
    seconds, (_, megabytes, *errors) = np.median(runs[..., 0], 0), runs.max(0).T
    show(
        f"{case.name}, {case.mask.numel() / 1e6:.1f} MP",
        f"{np.median(ratios):.1f}x ({ratios.min():.1f}-{ratios.max():.1f})",
        "{:.2f} / {:.2f}".format(*seconds),
        "{:.0f} / {:.0f}".format(*megabytes),
        *("{:.3f} / {:.3f}".format(*pair) for pair in errors),
    )


def scale(megapixels: float) -> None:
    """Run a whole `matte` in a process of its own, for each kind of prompt."""
    case = synthetic(megapixels)
    wide = trimap_from_mask(case.mask, len(case.mask) // 4)
    prompts = {"mask": case.mask, "trimap": case.trimap, "wide trimap": wide}
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder, "input.pt"))
        for name, prompt in prompts.items():
            torch.save({"image": case.pixels, name.split()[-1]: prompt}, path)
            run = run_side(__file__, path)
            figures = run["seconds"], run["seconds"] / megapixels, run["peak"] / 1e9
            show(f"{name}, {megapixels:g} MP", *(f"{figure:.2f}" for figure in figures))


def run_matte(path: str) -> None:
    inputs = torch.load(path, weights_only=True)
    start = clock()
    matte(**inputs)
    print(json.dumps({"seconds": clock() - start, "peak": peak_bytes()}))


def show(name: str, *cells: str) -> None:
    print(f"{name:<26}" + "".join(f"{cell:>19}" for cell in cells), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description="Time the solver beside a warm PyMatting.")
    parser.add_argument("images", type=Path, nargs="?", help="holds a folder for each image")
    parser.add_argument("--megapixels", type=float, nargs="+", help="0 is the images' own size")
    parser.add_argument("--rounds", type=int, default=3, help="the median of these counts")
    parser.add_argument("--only", default="", help="a part of the name of the images to run")
    parser.add_argument("--rough", action="store_true", help="start from the rough masks")
    parser.add_argument("--scaling", action="store_true", help="time large photos, with no peer")
    parser.add_argument("--side", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.side:
        run_matte(arguments.side)
    elif arguments.scaling:
        show("prompt", "seconds", "seconds per MP", "peak GB")
        for megapixels in arguments.megapixels or (2, 20, 48):
            scale(megapixels)
    elif arguments.images is None or not any(arguments.images.glob("*/alpha.png")):
        parser.error("give IMAGES, whose folders each have an alpha.png, or --scaling")
    else:
        for side in (ours, theirs):  # the warm-up
            side(synthetic(0.05), arguments.rough)()
        show("ours / PyMatting", "speed (spread)", "seconds", "peak MB", "alpha SAD", "colour SAD")
        for megapixels in arguments.megapixels or (1, 12):
            for case in cases(arguments.images, megapixels, arguments.only):
                compare(case, arguments.rough, arguments.rounds)


if __name__ == "__main__":
    main()
