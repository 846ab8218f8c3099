"""Judge cut-outs of real photos beside their masks and a warm PyMatting, and draw contact sheets.

    python benchmarks/photos.py PHOTOS [--sheets DIR] [--segmenter FILE] [--megapixels 0.3]

PHOTOS is that folder of the outside test data. A name that ends in + is a composite, whose alpha is
exact. PyMatting gets 10 unknown pixels on each side of the mask's edge. Both sides are timed with
their foreground colours. With a segmenter, the composites get masks of their own, and each photo is
also cut out from its box and from one click.
"""

from __future__ import annotations

import argparse
import contextlib
import io
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageOps
from scipy import ndimage

from weightsmith import Cutout, Segmenter, load_segmenter, matte
from weightsmith.matting.hints import Hint
from weightsmith.tests.matting.photos import Shot, composites, halves, read_shot

Array = NDArray[Any]

BAND = 10
PANEL = (660, 500)
SHEET_ROWS = 3


def errors(alpha: Array, truth: Array) -> list[float]:
    """Return the SAD, gradient and connectivity errors of Rhemann et al. (2009), in thousands."""
    slopes = [ndimage.gaussian_gradient_magnitude(plane, 1.4) for plane in (alpha, truth)]
    unit_norm = (8 * np.pi) ** 0.5 * 1.4**2  # the usual scripts scale their filter to norm 1
    connected = np.zeros_like(truth)  # the highest level at which a pixel is in the main part
    held = np.ones_like(truth, bool)
    for level in np.arange(1, 11) / 10:
        parts, count = ndimage.label(np.minimum(alpha, truth) >= level)
        held &= parts == (np.bincount(parts.ravel())[1:].argmax() + 1 if count else -1)
        connected[held] = level
    loose = [(plane - connected) * (plane - connected >= 0.15) for plane in (alpha, truth)]
    planes = abs(alpha - truth), (unit_norm * np.subtract(*slopes)) ** 2, abs(np.subtract(*loose))
    return [float(plane.sum()) / 1000 for plane in planes]


def pymatting(shot: Shot) -> Callable[[], Cutout]:
    from pymatting import estimate_alpha_cf, estimate_foreground_ml

    pixels, inside = shot.pixels.double().numpy(), shot.mask.numpy() >= 0.5
    distance = ndimage.distance_transform_edt(inside) + ndimage.distance_transform_edt(~inside)
    trimap = np.where(distance <= BAND, 0.5, inside)

    def work() -> Cutout:
        with contextlib.redirect_stdout(io.StringIO()):  # it prints advice on its preconditioner
            alpha = estimate_alpha_cf(pixels, trimap)
        foreground = estimate_foreground_ml(pixels, alpha)
        return Cutout(torch.from_numpy(alpha), torch.from_numpy(foreground))

    return work


def timed(work: Callable[[], Cutout]) -> tuple[Cutout, float]:
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def middle_of(shot: Shot) -> tuple[float, float]:
    """Return where to click: the point that lies deepest in the subject."""
    depth = ndimage.distance_transform_edt(np.pad(shot.alpha.numpy() > 0.5, 1))[1:-1, 1:-1]
    row, column = np.unravel_index(depth.argmax(), depth.shape)
    return float(column), float(row)


def judge(shot: Shot, segmenter: Segmenter | None) -> tuple[list[float], dict[str, Cutout]]:
    """Return a row of the table, and our cut-outs by their prompt."""
    if segmenter and shot.name.endswith("+"):
        shot = replace(shot, mask=segmenter.select(shot.pixels, Hint(box=shot.box)).mask)
    ours, our_seconds = timed(lambda: matte(shot.pixels, mask=shot.mask))
    theirs, their_seconds = timed(pymatting(shot))
    cutouts = {"mask": ours}
    if segmenter:
        cutouts["box"] = matte(shot.pixels, segmenter=segmenter, box=shot.box)
        cutouts["click"] = matte(shot.pixels, segmenter=segmenter, points=[middle_of(shot)])
    alphas = shot.mask, theirs.alpha, *(cutout.alpha for cutout in cutouts.values())
    found = np.array([errors(alpha.numpy(), shot.alpha.numpy()) for alpha in alphas])
    return [*found[:3].T.ravel(), their_seconds / our_seconds, *found[3:, 0]], cutouts


def draw(sheet: Path, results: Sequence[tuple[Shot, Cutout]]) -> None:
    """Draw a row for each photo: as it is, over black, and over magenta."""
    width, height = PANEL
    page = Image.new("RGB", (3 * width, len(results) * height), "grey")
    for row, (shot, cutout) in enumerate(results):
        for column, values in enumerate((shot.pixels, *map(cutout.over, ("black", "magenta")))):
            picture = Image.fromarray((values * 255).round().byte().numpy())
            page.paste(ImageOps.contain(picture, PANEL), (column * width, row * height))
        ImageDraw.Draw(page).text((width + 4, row * height + 4), shot.name)
    sheet.parent.mkdir(parents=True, exist_ok=True)
    page.save(sheet)


def compare(
    title: str, shots: Sequence[Shot], segmenter: Segmenter | None, sheets: Path | None
) -> None:
    heads = [f"{kind} {by}" for kind in ("SAD", "Grad", "Conn") for by in ("mask", "PyM", "ours")]
    show(f"\n{title:<20}", [*heads, "speed", *(("SAD box", "SAD click") if segmenter else ())])
    rows, results = [], []
    for shot in shots:
        row, cutouts = judge(shot, segmenter)
        show(shot.name, [f"{figure:.2f}" for figure in row])
        rows.append(row)
        results.append((shot, cutouts))
    table = np.array(rows)
    for name, figures in (("median", np.median(table, 0)), ("mean", table.mean(0))):
        show(name, [f"{figure:.2f}" for figure in figures])
    mask, theirs, ours = table.T[:3]
    print(f"{1 - ours.sum() / theirs.sum():.0%} under PyMatting;", end=" ")
    print(f"{(ours > mask).sum()} of {len(shots)} worse than their mask.")
    for start in range(0, len(results) if sheets else 0, SHEET_ROWS):
        for prompt in results[0][1]:
            some = [(shot, by[prompt]) for shot, by in results[start : start + SHEET_ROWS]]
            draw(Path(sheets or "", f"{title} {prompt} {start // SHEET_ROWS + 1}.png"), some)


def show(name: str, cells: Sequence[str]) -> None:
    print(f"{name:<20}" + "".join(f"{cell:>10}" for cell in cells), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description="Judge cut-outs of real photos beside PyMatting.")
    parser.add_argument("photos", type=Path, help="holds animals/, people/ and boxes.tsv")
    parser.add_argument("--sheets", type=Path, help="a folder for the contact sheets")
    parser.add_argument("--segmenter", type=Path, help="SAM 2.1, to start from boxes and clicks")
    parser.add_argument("--megapixels", type=float, help="resize the photos, and skip composites")
    arguments = parser.parse_args()
    segmenter = arguments.segmenter and load_segmenter(arguments.segmenter)
    tuned, held_out = halves(arguments.photos)
    if not held_out:
        parser.error("PHOTOS has no folders with a reference.png")
    judge(read_shot(tuned[0]).resized(0.05), None)  # the warm-up
    for half, folders in (("held out", held_out), ("tuned on", tuned)):
        shots = [read_shot(folder) for folder in folders]
        if arguments.megapixels:
            shots = [shot.resized(arguments.megapixels) for shot in shots]
        compare(half, shots, segmenter, arguments.sheets)
        if not arguments.megapixels:
            compare(f"{half}+", list(composites(shots)), segmenter, arguments.sheets)


if __name__ == "__main__":
    main()
