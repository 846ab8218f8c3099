"""Judge the key beside a colour-difference key and the plain-backdrop cut-out.

    python benchmarks/key.py PHOTOS [--megapixels 0.4]

PHOTOS is that folder of the outside test data. Each subject of its second half is laid
over folded cloth, two green to one blue, with spill, grain and JPEG. SAD is in thousands of pixels.
Cast is how far the screen's channel tops the others in the soft edge over black, in levels of 255.
"""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from torch import Tensor

from weightsmith import Cutout, matte
from weightsmith.core.errors import MattingError
from weightsmith.matting.finish.foreground import estimate_foreground
from weightsmith.tests.matting.composites import Composite
from weightsmith.tests.matting.photos import halves, read_shot
from weightsmith.tests.matting.screens import BLUE, GREEN, leftover, on_screen


def colour_difference(shot: Composite, channel: int) -> Callable[[], Cutout]:
    """Return Vlahos's key and despill, with the clip levels that best fit the true alpha."""
    others = [each for each in range(3) if each != channel]

    def difference(pixels: Tensor) -> Tensor:
        return pixels[..., channel] - pixels[..., others].amax(2)

    def keyed(values: Tensor, solid: float, clear: float) -> Tensor:
        return ((clear - values) / (clear - solid)).clamp_(0, 1)

    sample, truth = difference(shot.pixels[::3, ::3]), shot.alpha[::3, ::3]
    levels = np.arange(-0.1, 0.5, 0.02).tolist()
    pairs = [(solid, clear) for solid in levels for clear in levels if solid < clear]
    best = min(pairs, key=lambda pair: float((keyed(sample, *pair) - truth).abs().sum()))

    def work() -> Cutout:
        values, colours = difference(shot.pixels), shot.pixels.clone()
        colours[..., channel] -= values.clamp(min=0)
        return Cutout(keyed(values, *best), colours)

    return work


def judge(work: Callable[[], Cutout], shot: Composite, channel: int) -> list[float]:
    """Return the SAD, the cast, the edge's error over black and white, and the CPU seconds."""
    start = time.process_time()
    try:
        cutout = work()
    except MattingError:
        return [np.nan] * 4
    seconds = time.process_time() - start
    edge, truth = (shot.alpha > 0.01) & (shot.alpha < 0.99), Cutout(shot.alpha, shot.foreground)
    errors = [(cutout.over(on) - truth.over(on))[edge].abs().mean() for on in ("black", "white")]
    cast = leftover(cutout.foreground, cutout.alpha, channel)[edge].mean()
    sad = (cutout.alpha - shot.alpha).abs().sum() / 1000
    return [float(sad), float(cast), 255 * float(np.mean(errors)), seconds]


def compare(shot: Composite, mask: Tensor, channel: int) -> list[list[float]]:
    works = (
        lambda: matte(shot.pixels, key="auto"),
        colour_difference(shot, channel),
        lambda: matte(shot.pixels),
        lambda: matte(shot.pixels, mask=mask),
    )
    return [judge(work, shot, channel) for work in works]


def show(name: str, figures: list[list[float]]) -> None:
    cells = ("".join(f"{figure:7.2f}" for figure in method) for method in figures)
    print(f"{name:<14}" + " |".join(cells), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description="Judge the key on composites with exact truth.")
    parser.add_argument("photos", type=Path, help="holds animals/, people/ and boxes.tsv")
    parser.add_argument("--megapixels", type=float, default=0.4)
    arguments = parser.parse_args()
    print("SAD, cast, edge error and seconds of: key | colour difference | no prompt | SAM's mask")
    rows = []
    for index, folder in enumerate(halves(arguments.photos)[1]):
        photo = read_shot(folder).resized(arguments.megapixels)
        colour, channel = (BLUE, 2) if index % 3 == 2 else (GREEN, 1)
        front = estimate_foreground(photo.pixels, photo.alpha)
        rows.append(
            compare(on_screen(front, photo.alpha, colour, 100 + index), photo.mask, channel)
        )
        show(photo.name, rows[-1])
    show("mean", np.mean(rows, 0).tolist())


if __name__ == "__main__":
    main()
