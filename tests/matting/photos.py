"""The real photographs of the outside test data, and composites of them with an exact alpha."""

import csv
from dataclasses import dataclass, replace

import numpy as np
import torch
from PIL import Image
from scipy import ndimage
from torch import Tensor

from weightsmith.matting.finish.foreground import estimate_foreground
from weightsmith.tests.matting.composites import as_camera_jpeg

LEAST_BACKGROUND_SIDE = 130  # a narrower strip repeats into stripes


@dataclass(frozen=True)
class Shot:
    """All float32 in 0..1."""

    name: str
    pixels: Tensor  # [H, W, 3]
    mask: Tensor  # [H, W]: what SAM 2.1 makes of the box
    alpha: Tensor  # [H, W]: a matting network's for a photo, and exact for a composite
    box: tuple[float, ...]

    def resized(self, megapixels):
        height, width = self.mask.shape
        scale = (megapixels * 1e6 / (height * width)) ** 0.5
        size = round(width * scale), round(height * scale)

        def scaled(values):
            image = Image.fromarray((values * 255).round().byte().numpy())
            return _tensor(image.resize(size, Image.Resampling.LANCZOS))

        box = tuple(side * scale for side in self.box)
        return Shot(
            self.name, scaled(self.pixels), scaled(self.mask).round(), scaled(self.alpha), box
        )


def read_shot(folder):
    with (folder.parents[1] / "boxes.tsv").open(encoding="utf-8") as file:
        boxes = {row["photo"]: row["box"] for row in csv.DictReader(file, delimiter="\t")}
    box = tuple(map(float, boxes[f"{folder.parent.name}/{folder.name}"].split(",")))
    files = {"photo.jpg": "RGB", "mask.png": "L", "reference.png": "L"}
    return Shot(folder.name, *(read(folder / name, mode) for name, mode in files.items()), box)


def halves(photos):
    """Return the folders of the photos that the solver was tuned on, and of the others."""
    folders = sorted(path.parent for path in photos.glob("*/*/reference.png"))
    return folders[::2], folders[1::2]


def composites(shots):
    """Lay each subject over another's background, and add blur, grain and JPEG."""
    strips = [_background(shot) for shot in shots]
    for index, shot in enumerate(shots):
        others = strips[index + 1 :] + strips[:index]
        strip = next(each for each in others if min(each.shape[:2]) > LEAST_BACKGROUND_SIDE)
        height, width = shot.alpha.shape
        behind = np.pad(strip, ((0, height), (0, width), (0, 0)), "symmetric")[:height, :width]
        front = estimate_foreground(shot.pixels, shot.alpha)
        mixed = torch.from_numpy(behind).lerp(front, shot.alpha[..., None])
        pixels, alpha = (
            torch.from_numpy(ndimage.gaussian_filter(values.numpy(), 0.5, axes=(0, 1)))
            for values in (mixed, shot.alpha)
        )
        pixels = as_camera_jpeg(pixels, noise=0.015, quality=85)
        yield replace(shot, name=f"{shot.name}+", pixels=pixels, alpha=alpha)


def read(path, mode="L"):
    with Image.open(path) as image:
        return _tensor(image.convert(mode))


def _tensor(image):
    return torch.from_numpy(np.array(image)) / 255


def _background(shot):
    """Return the widest strip beside or above the subject."""
    rows, columns = np.nonzero(shot.alpha.numpy() > 0.1)
    pixels = shot.pixels.numpy()
    strips = pixels[:, : columns.min()], pixels[:, columns.max() + 1 :], pixels[: rows.min()]
    return max(strips, key=lambda strip: min(strip.shape[:2]))
