"""Judge clips with and without `steady`, on composites whose alpha is exact.

    python benchmarks/steady.py PHOTOS [--tuned-on] [--subjects 3] [--megapixels 0.08]

PHOTOS is that folder of the outside test data. Each subject is laid over another photo's
background, with grain of 3/255 and JPEG at quality 90. The clips are made from the half of the
photos that steadying was not tuned on, unless you ask for the other.
"""

from __future__ import annotations

import argparse
import math
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from weightsmith import matte_batch
from weightsmith.matting.finish.foreground import estimate_foreground
from weightsmith.matting.finish.steady import Picture, steadied
from weightsmith.tests.matting.clips import Clip, make_clip
from weightsmith.tests.matting.photos import _background, halves, read_shot

FRAMES = range(-10, 10)
# The subject's places, and how far the background follows it.
MOTIONS = {
    "still": ([(0, 0) for _ in FRAMES], 0),
    "0.3 px a frame": ([(0.28 * t, 0.1 * t) for t in FRAMES], 0),
    "1.5 px a frame": ([(1.4 * t, 0.5 * t) for t in FRAMES], 0),
    "6 px a frame": ([(5.8 * t, 1.6 * t) for t in FRAMES], 0),
    "shaking camera": ([(1.5 * math.sin(2 * t), math.cos(1.3 * t)) for t in FRAMES], 1),
}
FLICKERS = {"even": 0.0, "flickering": 1.5}


def clips(folders: list[Path], count: int, megapixels: float) -> Iterator[tuple[str, Clip]]:
    shots = [read_shot(folder).resized(megapixels) for folder in folders]
    strips = sorted(map(_background, shots), key=lambda strip: -min(strip.shape[:2]))
    for seed, index in enumerate(np.linspace(0, len(shots) - 1, count).round().astype(int)):
        shot = shots[index]
        height, width = shot.alpha.shape
        tiled = np.pad(strips[seed % 4], ((0, height), (0, width), (0, 0)), "symmetric")
        layers = estimate_foreground(shot.pixels, shot.alpha), shot.alpha
        behind = torch.from_numpy(tiled[:height, :width])
        for motion, (places, pan) in MOTIONS.items():
            for masks, flicker in FLICKERS.items():
                camera = {"grain": 3, "quality": 90, "flicker": flicker, "pan": pan, "seed": seed}
                yield f"{motion}, {masks} masks", make_clip(*layers, behind, places, **camera)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--tuned-on", action="store_true")
    parser.add_argument("--subjects", type=int, default=3)
    parser.add_argument("--megapixels", type=float, default=0.08)
    given = parser.parse_args()
    folders = halves(given.photos)[not given.tuned_on]
    rows: dict[str, list[tuple[float, ...]]] = {}
    matting = steadying = 0.0
    for name, clip in clips(folders, given.subjects, given.megapixels):
        start = time.process_time()
        cutouts = matte_batch(clip.pixels, masks=clip.masks, decontaminate=False)
        plain = torch.stack([cutout.alpha for cutout in cutouts])
        middle = time.process_time()
        frames = zip(clip.pixels, plain, strict=True)
        steady = torch.stack([alpha for _, alpha in steadied(frames, lambda f: Picture.of(*f))])
        matting, steadying = matting + middle - start, steadying + time.process_time() - middle
        rows.setdefault(name, []).append(clip.errors(plain) + clip.errors(steady))
    print("| Clip | dtSSD | Steady | SAD | Steady | Worst SAD ratio |\n|---|---|---|---|---|---|")
    for name, errors in rows.items():
        sad, dtssd, steady_sad, steady_dtssd = np.mean(errors, axis=0)
        worst = max(each[2] / each[0] for each in errors)
        figures = (f"{value:.2f}" for value in (dtssd, steady_dtssd, sad, steady_sad, worst))
        print(f"| {name} | {' | '.join(figures)} |")
    print(f"Steadying takes {steadying / matting:.0%} of the solver's CPU time.")


if __name__ == "__main__":
    main()
