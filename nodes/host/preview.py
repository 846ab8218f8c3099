"""Pictures for the browser side, in ComfyUI's temp folder, at a bounded cost in time and disk."""

from __future__ import annotations

import logging
import math
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import folder_paths
import numpy as np
import torch
from PIL import Image
from torch import Tensor

SUBFOLDER = "weightsmith"
FRAME_PIXELS = 2048 * 2048  # more than a node can show
BATCH_PIXELS = 16_000_000  # shared by the frames, so a long clip costs what four photos do
MAX_FRAMES = 240  # beyond this, evenly spaced frames stand for the batch
MAX_SIDE = 16_000  # browsers refuse longer pictures
DETAIL_SIDE = 640  # the most that is kept of a shrunken frame's edge at full size
EDGE_CELLS = 24  # the edge is looked for on a grid this fine
# ComfyUI empties its temp folder only when it starts, and a server may run for months.
KEPT_BYTES, KEPT_FILES = 512 * 2**20, 4_000

previewed_images: WeakValueDictionary[str, Tensor] = WeakValueDictionary()
"""The batch behind each `image_preview`, by the file's name, while ComfyUI's cache holds it."""


def matte_preview(
    originals: Tensor, rgba: Tensor, wanted: Sequence[int] = ()
) -> dict[str, list[Any]]:
    """Return the part of Matte's `ui` that shows cut-outs [B, H, W, 4] beside their originals.

    `originals` is [B, H, W, C], or one image for all. The key is not "images", which would make
    ComfyUI add its own preview, and API clients take the pictures for results. A batch that is
    too long to show keeps its `wanted` frames.
    """
    count = min(len(rgba), MAX_FRAMES)
    pixels = min(FRAME_PIXELS, BATCH_PIXELS // count)
    kept = wanted[: count // 2] if count < len(rgba) else ()
    evenly = np.linspace(0, len(rgba) - 1, count - len(kept)).round().astype(int).tolist()
    frames = (
        {"index": index, "of": len(rgba)}
        | _frame(originals[index % len(originals)], rgba[index], pixels)
        for index in sorted({*kept, *evenly})
    )
    return _written("matte_preview", lambda: list(frames))


def image_preview(images: Tensor) -> dict[str, list[Any]]:
    """Return the `ui` that shows the first of images [B, H, W, C], with its true size."""

    def write() -> list[Any]:
        file = _save(_picture(images[0, ..., :3], FRAME_PIXELS))
        previewed_images[file["filename"]] = images
        return [{"file": file, "width": images.shape[2], "height": images.shape[1]}]

    return _written("image_preview", write)


def _frame(original: Tensor, rgba: Tensor, pixels: int) -> dict[str, Any]:
    height, width = rgba.shape[:2]
    cutout = _picture(rgba, pixels)
    across, down = _softest_edge(cutout)
    frame = {
        "width": width,
        "height": height,
        "edge": {"x": round(across * width), "y": round(down * height)},
        "original": _save(_picture(original[..., :3], pixels)),
        "cutout": _save(cutout),
    }
    if cutout.size != (width, height):  # a shrunken edge looks better than it is
        side = min(DETAIL_SIDE, math.isqrt(pixels // 2))
        columns, rows = _span(across, side, width), _span(down, side, height)
        frame["detail"] = {
            "x": columns.start,
            "y": rows.start,
            "width": columns.stop - columns.start,
            "height": rows.stop - rows.start,
            "original": _save(_picture(original[rows, columns, :3], pixels)),
            "cutout": _save(_picture(rgba[rows, columns], pixels)),
        }
    return frame


def _span(centre: float, length: int, total: int) -> slice:
    start = max(0, min(round(centre * total - length / 2), total - length))
    return slice(start, min(start + length, total))


def _picture(image: Tensor, pixels: int) -> Image.Image:
    """Shrink [H, W, C] to about `pixels` at most, reading no more than four times as many."""
    height, width = image.shape[:2]
    factor = max(1, math.sqrt(height * width / pixels), max(height, width) / MAX_SIDE)
    stride = math.ceil(factor / 2)
    levels = (image[::stride, ::stride].float() * 255).nan_to_num_().clamp_(0, 255).round_()
    picture = Image.fromarray(levels.byte().squeeze(2).cpu().numpy())
    size = (max(1, int(width / factor)), max(1, int(height / factor)))
    return picture.resize(size, Image.Resampling.BILINEAR)


def _softest_edge(cutout: Image.Image) -> tuple[float, float]:
    """Return where alpha is least decided, as shares of the width and the height."""
    alpha = torch.from_numpy(np.array(cutout.getchannel("A"))).float() / 255
    softness = alpha * (1 - alpha)
    softness[1:] += alpha.diff(dim=0).abs() / 4  # a hard edge counts too
    softness[:, 1:] += alpha.diff(dim=1).abs() / 4
    cells = torch.nn.functional.adaptive_avg_pool2d(softness[None], EDGE_CELLS)
    if not cells.any():
        return 0.5, 0.5
    row, column = divmod(int(cells.argmax()), EDGE_CELLS)
    return (column + 0.5) / EDGE_CELLS, (row + 0.5) / EDGE_CELLS


def _folder() -> Path:
    return Path(folder_paths.get_temp_directory(), SUBFOLDER)


def _save(picture: Image.Image) -> dict[str, str]:
    """Write a picture, and return the query that /view serves it for."""
    name = uuid.uuid4().hex + (".png" if picture.mode == "RGBA" else ".jpg")
    picture.save(_folder() / name, compress_level=1, quality=95, subsampling=0)
    return {"filename": name, "subfolder": SUBFOLDER, "type": "temp"}


def _written(key: str, write: Callable[[], list[Any]]) -> dict[str, list[Any]]:
    """A preview that cannot be written does not cost the result."""
    try:
        _make_room()
        return {key: write()}
    except OSError as error:
        logging.warning("Weightsmith could not write a preview to %s: %s", _folder(), error)
        return {}


def _make_room() -> None:
    _folder().mkdir(parents=True, exist_ok=True)
    files = [(path.stat(), path) for path in _folder().iterdir()]
    kept_bytes = 0
    for count, (status, path) in enumerate(sorted(files, key=lambda file: -file[0].st_mtime)):
        kept_bytes += status.st_size
        if kept_bytes > KEPT_BYTES or count >= KEPT_FILES:
            with suppress(OSError):  # Windows keeps a file that is being sent
                path.unlink()
