"""Compare the lifted alpha's error with bilinear resizing's, on composites with a true alpha.

python benchmarks/lift.py [--megapixels 6]
"""

from __future__ import annotations

import argparse
import math
import time

from weightsmith.matting.finish.lift import lift_alpha
from weightsmith.matting.options import DEFAULT_SIZE
from weightsmith.matting.pictures.resize import resize_bilinear, shrink_area
from weightsmith.tests.matting.composites import SUBJECTS, as_camera_jpeg, make_composite


def main() -> None:
    parser = argparse.ArgumentParser(description="Compare lifting with bilinear resizing.")
    parser.add_argument("--megapixels", type=float, default=6, help="of each 3:2 composite")
    parser.add_argument("--seed", type=int, default=100)
    arguments = parser.parse_args()
    height = round(math.sqrt(arguments.megapixels * 1e6 / 1.5))
    width = round(height * 1.5)
    if height < DEFAULT_SIZE:
        parser.error("the composite must be larger than the small alpha: give 2 megapixels or more")
    print(f"{'subject':<10}{'photo':<12}{'our SAD':>10}{'bilinear':>10}{'ratio':>8}{'seconds':>9}")
    for seed, subject in enumerate(SUBJECTS, arguments.seed):
        truth = make_composite(height, width, subject, seed)
        small = shrink_area(truth.alpha, DEFAULT_SIZE, DEFAULT_SIZE)
        theirs = float((resize_bilinear(small, height, width) - truth.alpha).abs().sum()) / 1000
        for name, pixels in (("clean", truth.pixels), ("noisy JPEG", as_camera_jpeg(truth.pixels))):
            start = time.perf_counter()
            lifted = lift_alpha(small, pixels)
            seconds = time.perf_counter() - start
            ours = float((lifted - truth.alpha).abs().sum()) / 1000
            figures = f"{ours:>10.3f}{theirs:>10.3f}{ours / theirs:>8.2f}{seconds:>9.2f}"
            print(f"{subject:<10}{name:<12}{figures}", flush=True)


if __name__ == "__main__":
    main()
