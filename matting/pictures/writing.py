"""Pictures to files. Pillow writes every format's tags, but not 16-bit colour."""

from __future__ import annotations

import io
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from PIL.ExifTags import Base as Tag
from PIL.PngImagePlugin import PngInfo
from PIL.TiffImagePlugin import ImageFileDirectory_v2
from torch import Tensor

from . import ffmpeg, tiff
from .metadata import Metadata

DEEP_FORMATS = ("PNG", "TIFF")
OPTIONS: dict[str, dict[str, Any]] = {
    "WEBP": {"lossless": True},
    "JPEG": {"quality": 95, "subsampling": 0},
}
STRIP_PIXELS = 1 << 20  # rounded at a time, so that saving holds no second copy in floats
PNG_HEADER_BYTES = 33  # the signature and IHDR


def write_picture(
    file: BinaryIO,
    path: Path,
    format: str,
    planes: tuple[Tensor, ...],
    metadata: Metadata,
    icc_profile: bytes | None = None,
) -> None:
    """Write planes [H, W] or [H, W, C] in 0..1 as one image, to the `file` that becomes `path`."""
    is_deep = metadata.bits > 8 and format in DEEP_FORMATS
    levels = _levels(planes, np.uint16 if is_deep else np.uint8)
    options = _options(format, metadata, icc_profile)
    if levels.shape[2] == 1 or not is_deep:
        Image.fromarray(levels[..., 0] if levels.shape[2] == 1 else levels).save(
            file, format, **options
        )
    elif format == "PNG":
        _write_deep_png(file, ffmpeg.encode_png(levels, path), options)
    else:
        _write_deep_tiff(file, levels, metadata, icc_profile)


def _levels(planes: tuple[Tensor, ...], dtype: type[np.uint8 | np.uint16]) -> NDArray[Any]:
    rows = max(1, STRIP_PIXELS // planes[0].shape[1])
    strips = zip(*(plane.split(rows) for plane in planes), strict=True)
    rounded = (torch.dstack(strip).mul_(np.iinfo(dtype).max).round_().cpu() for strip in strips)
    return np.concatenate([strip.numpy().astype(dtype) for strip in rounded])


def _options(format: str, metadata: Metadata, icc_profile: bytes | None) -> dict[str, Any]:
    options = {"icc_profile": icc_profile, **OPTIONS.get(format, {})}
    if exif := metadata.to_exif():
        options["exif"] = exif
    if metadata.dpi:
        options["dpi"] = metadata.dpi
    if format == "PNG":  # many of its readers know only its own text chunks
        options["pnginfo"] = texts = PngInfo()
        for key, text in (("Author", metadata.artist), ("Copyright", metadata.copyright)):
            if text:
                texts.add_text(key, text)
    return options


def _write_deep_png(file: BinaryIO, encoded: bytes, options: dict[str, Any]) -> None:
    """Write FFmpeg's header and pixels, and between them the chunks that Pillow gives one pixel."""
    Image.new("RGB", (1, 1)).save(tagged := io.BytesIO(), "PNG", **options)
    file.write(encoded[:PNG_HEADER_BYTES])
    file.write(tagged.getvalue()[PNG_HEADER_BYTES : _pixels_start(tagged.getvalue())])
    file.write(memoryview(encoded)[_pixels_start(encoded) :])


def _pixels_start(png: bytes) -> int:
    place = PNG_HEADER_BYTES
    while png[place + 4 : place + 8] != b"IDAT":
        place += 12 + int.from_bytes(png[place : place + 4], "big")  # length, name, data, checksum
    return place


def _write_deep_tiff(
    file: BinaryIO, levels: NDArray[np.uint16], metadata: Metadata, icc_profile: bytes | None
) -> None:
    """Write Pillow's directory of tags, and the samples uncompressed, as it does 8 bits."""
    height, width, channels = levels.shape
    tags = ImageFileDirectory_v2()
    tags.update(metadata.to_exif())
    tags[Tag.ImageWidth], tags[Tag.ImageLength], tags[Tag.RowsPerStrip] = width, height, height
    tags[Tag.SamplesPerPixel], tags[Tag.BitsPerSample] = channels, (16,) * channels
    tags[Tag.PhotometricInterpretation], tags[Tag.Compression] = tiff.RGB, 1
    tags[Tag.StripOffsets], tags[Tag.StripByteCounts] = 0, levels.nbytes  # from the tags' end
    if channels == 4:
        tags[Tag.ExtraSamples] = tiff.STRAIGHT
    if icc_profile:
        tags[Tag.InterColorProfile] = icc_profile
    tags.save(file)
    file.write(levels.astype("<u2", copy=False).data)
