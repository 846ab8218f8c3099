"""Time the closed-form solver beside a warm PyMatting, and compare their errors.

    python benchmarks/solver.py IMAGES

IMAGES holds one folder per image, with image.png, trimap.png and, if it is known, alpha.png.
"""

from __future__ import annotations

import argparse
import contextlib
import io
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from pymatting import estimate_alpha_cf

from weightsmith.matting.closed_form import solve_alpha

Array = NDArray[np.float64]


def read(path: Path, mode: str) -> Array:
    with Image.open(path) as file:
        return np.asarray(file.convert(mode), dtype=np.float64) / 255


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def sad(alpha: Array, truth: Path) -> str:
    """Return the sum of absolute differences in thousands, if the true alpha is known."""
    return f"{np.abs(alpha - read(truth, 'L')).sum() / 1000:.3f}" if truth.exists() else "-"


def compare(folder: Path, rounds: int) -> list[str]:
    image, trimap = read(folder / "image.png", "RGB"), read(folder / "trimap.png", "L")
    tensors = torch.from_numpy(image).float(), torch.from_numpy(trimap).float()

    def ours() -> Array:
        return solve_alpha(*tensors).numpy()

    def theirs() -> Array:
        with contextlib.redirect_stdout(io.StringIO()):  # it prints advice on its preconditioner
            return np.asarray(estimate_alpha_cf(image, trimap))

    errors = [sad(solve(), folder / "alpha.png") for solve in (ours, theirs)]  # also the warm-up
    times = [(seconds(ours), seconds(theirs)) for _ in range(rounds)]
    our_time, their_time = map(min, zip(*times, strict=True))
    speedup = f"{their_time / our_time:.1f}x"
    return [folder.name, f"{our_time:.3f}", f"{their_time:.3f}", speedup, *errors]


def show(name: str, *cells: str) -> None:
    print(f"{name:<20}" + "".join(f"{cell:>15}" for cell in cells), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description="Time the solver beside a warm PyMatting.")
    parser.add_argument("images", type=Path, help="holds a folder for each image")
    parser.add_argument("--rounds", type=int, default=5, help="the fastest of these counts")
    arguments = parser.parse_args()
    folders = sorted(path.parent for path in arguments.images.glob("*/trimap.png"))
    if not folders:
        parser.error(f"no folder in {arguments.images} has a trimap.png")
    show("image", "our seconds", "their seconds", "speed-up", "our SAD", "their SAD")
    for folder in folders:
        show(*compare(folder, arguments.rounds))


if __name__ == "__main__":
    main()
