"""The result of matting, and its files."""

from __future__ import annotations

import os
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ..core.errors import OutputError
from ..core.files import atomic_write, check_output

# The formats that hold transparency without loss, by suffix.
CUTOUT_FORMATS = {".png": "PNG", ".tif": "TIFF", ".tiff": "TIFF", ".webp": "WEBP"}
ALPHA_FORMATS = {".png": "PNG"}
MAX_WEBP_SIDE = 16_383


@dataclass(frozen=True, eq=False)
class Cutout:
    """An alpha [H, W] and the colours [H, W, 3] under it, both float32 in 0..1."""

    alpha: Tensor
    foreground: Tensor
    notes: tuple[str, ...] = ()
    """Warnings about the prompt or the result."""
    icc_profile: bytes | None = None

    @property
    def rgba(self) -> Tensor:
        """[H, W, 4], not premultiplied."""
        return torch.cat([self.foreground, self.alpha[..., None]], dim=2)

    def save(
        self,
        path: str | os.PathLike[str],
        *,
        alpha: str | os.PathLike[str] | None = None,
        overwrite: bool = False,
    ) -> None:
        """Write the cut-out as 8-bit RGBA and, if `alpha` is given, the alpha as a 16-bit PNG."""
        path, alpha_path = Path(path), None if alpha is None else Path(alpha)
        check_cutout_paths(path, alpha_path, overwrite=overwrite)
        format = CUTOUT_FORMATS[path.suffix.lower()]
        if format == "WEBP" and max(self.alpha.shape) > MAX_WEBP_SIDE:
            raise OutputError(path, f"WebP holds sides of {MAX_WEBP_SIDE:,} at most. Write a PNG.")
        with ExitStack() as files:  # if either fails, neither appears
            _to_image(self.rgba, np.uint8).save(
                files.enter_context(atomic_write(path)),
                format,
                icc_profile=self.icc_profile,
                lossless=True,
            )
            if alpha_path is not None:
                file = files.enter_context(atomic_write(alpha_path))
                _to_image(self.alpha, np.uint16).save(file, "PNG")


def check_cutout_paths(
    path: Path, alpha: Path | None, *, overwrite: bool, inputs: tuple[Path, ...] = ()
) -> None:
    """Refuse names that `Cutout.save` would, so that a caller can ask before the work."""
    if alpha is not None and os.path.realpath(path) == os.path.realpath(alpha):
        raise OutputError(path, "the cut-out and the alpha cannot share a file. Rename one.")
    for output, formats in ((path, CUTOUT_FORMATS), (alpha, ALPHA_FORMATS)):
        if output is None:
            continue
        check_output(output, overwrite=overwrite, inputs=inputs)
        if output.suffix.lower() not in formats:
            raise OutputError(
                output, f"this format cannot hold the alpha. End the name in {', '.join(formats)}."
            )


def _to_image(values: Tensor, dtype: type[np.uint8 | np.uint16]) -> Image.Image:
    levels = values.mul(np.iinfo(dtype).max).round_()
    return Image.fromarray(levels.cpu().numpy().astype(dtype))
