"""A picture as its file holds it, and what the readers of all formats share."""

from __future__ import annotations

from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from ...core.errors import ImageError
from .metadata import Metadata

Samples = Image.Image | NDArray[Any] | Tensor

MAX_PIXELS = 120_000_000  # above the largest phone and medium-format sensors' usual output
WHITE = 1.002  # as far as half floats that were premultiplied can miss 1
LARGEST_HALF = 65_504
FIRST_FRAME = "Only the file's first frame was used. For all, save them into a folder one by one."
EIGHT_BITS = "Only 8 bits of the file's depth were read. To keep all, save it as a 16-bit RGB PNG."
TRUNCATED = "the file is truncated.", "Copy or save it again."


class NotInstalledError(ImageError):
    """A file needs an optional library."""


@dataclass(frozen=True, eq=False)
class Stored:
    samples: Samples
    """An array is [H, W, C] and not premultiplied."""
    icc_profile: bytes | None = None
    metadata: Metadata = field(default_factory=Metadata)
    orientation: object = 1
    """As EXIF numbers them. It has yet to be applied."""
    notes: tuple[str, ...] = ()
    is_linear: bool = False


def check_size(path: Path, width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise too_large(path)


def too_large(path: Path) -> ImageError:
    return ImageError(path, f"it is over the limit of {MAX_PIXELS:,} pixels.", "Make it smaller.")


def library(module: str, packages: str, path: Path) -> ModuleType:
    """Import a module that `path` needs, or say which packages bring it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise not_installed(packages, path) from error


def not_installed(packages: str, path: Path) -> ImageError:
    return NotInstalledError(
        path,
        "this kind of file needs a library that is not installed.",
        f"Run `pip install -U {packages}` in the Python that runs Weightsmith.",
    )


def straight(samples: NDArray[Any]) -> NDArray[np.float32]:
    """Return premultiplied [H, W, C], whose last channel is alpha, as floats that are not."""
    floats = samples.astype(np.float32)
    if samples.dtype.kind == "u":
        floats /= np.iinfo(samples.dtype).max
    colours, alpha = floats[..., :-1], floats[..., -1:].clip(0, 1)
    np.divide(colours, alpha, out=colours, where=alpha > 0)
    return floats.clip(0, 1, out=floats) if samples.dtype.kind == "u" else floats


def clipped(floats: NDArray[Any]) -> tuple[NDArray[np.float32], tuple[str, ...]]:
    """Return light [H, W, C] within 0..1, and a note if any of it was brighter."""
    floats = np.nan_to_num(floats.astype(np.float32, copy=False), copy=False, posinf=LARGEST_HALF)
    peak, notes = floats.max(), []
    if peak > WHITE:
        share = (floats > WHITE).any(axis=2).mean()
        notes.append(f"Values up to {peak:.3g} were clipped to 1, in {share:.1%} of the pixels.")
    return floats.clip(0, 1, out=floats), tuple(notes)
