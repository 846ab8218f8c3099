"""TIFF files. Pillow cuts down, refuses or garbles most of those that have more than 8 bits."""

from __future__ import annotations

import struct
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import UnidentifiedImageError
from PIL.ExifTags import Base as Tag
from PIL.TiffImagePlugin import ImageFileDirectory_v2

from ...core.errors import ImageError
from . import ffmpeg
from .metadata import read_metadata
from .pillow import read_by_pillow
from .stored import (
    EIGHT_BITS,
    FIRST_FRAME,
    TRUNCATED,
    NotInstalledError,
    Stored,
    check_size,
    clipped,
    library,
    not_installed,
    straight,
)

SIGNATURES, BIG_SIGNATURES = (b"II*\0", b"MM\0*"), (b"II+\0", b"MM\0+")
WHITE_IS_ZERO, GREY, RGB = 0, 1, 2  # PhotometricInterpretation
COLOUR_CHANNELS = {WHITE_IS_ZERO: 1, GREY: 1, RGB: 3}
PREMULTIPLIED, STRAIGHT = 1, 2  # ExtraSamples; any other is a saved selection or a spot colour
UNSIGNED, FLOAT = 1, 3  # SampleFormat
PLANAR = 2
FFMPEG_COMPRESSIONS = (1, 5, 8, 32773, 32946)  # none, LZW, Deflate, PackBits, the older Deflate
LAYOUT_TAGS = (256, 257, 258, 259, 262, 266, 273, 277, 278, 279, 284, 317)  # ImageWidth..Predictor
MAX_CHANNELS = 16
PACKAGES = "tifffile imagecodecs"
NO_LIBRARY = "Only 8 bits of the file's depth were read, because a library is not installed."

Tags = Mapping[int, Any]


def read_tiff(path: Path) -> Stored:
    tags = _read_tags(path)
    with suppress(UnidentifiedImageError):
        if _suits_pillow(tags):
            return _by_pillow(path, tags, EIGHT_BITS)
    try:
        return _read_by_others(path, tags)
    except NotInstalledError as error:
        with suppress(UnidentifiedImageError):
            if tags[Tag.PhotometricInterpretation] == RGB and not _has_raw_planes(tags):
                return _by_pillow(path, tags, f"{NO_LIBRARY} {error.advice}")
        raise


def _by_pillow(path: Path, tags: Tags, note_if_cut: str) -> Stored:
    stored = read_by_pillow(path)
    is_cut = _bits(tags) > 8 and tags.get(Tag.SamplesPerPixel, 1) > 1
    notes = (*stored.notes, note_if_cut) if is_cut else stored.notes
    return replace(stored, metadata=read_metadata(tags, {}), notes=notes)


def _read_tags(path: Path) -> ImageFileDirectory_v2:
    """Return the first page's tags, having checked that its pixels are all there."""
    with path.open("rb") as file:
        head = file.read(16)
        # Pillow knows a BigTIFF only by its little-endian signature.
        start = BIG_SIGNATURES[0] + head[4:] if head.startswith(BIG_SIGNATURES) else head[:8]
        tags = ImageFileDirectory_v2(start, prefix=head[:2])
        file.seek(tags.next)
        tags.load(file)
    starts = tags.get(Tag.StripOffsets) or tags.get(Tag.TileOffsets)
    if not starts:
        raise ImageError(path, *TRUNCATED)
    check_size(path, tags[Tag.ImageWidth], tags[Tag.ImageLength])
    lengths = tags.get(Tag.StripByteCounts) or tags.get(Tag.TileByteCounts, ())
    if max(map(sum, zip(starts, lengths, strict=False)), default=0) > path.stat().st_size:
        raise ImageError(path, *TRUNCATED)
    return tags


def _bits(tags: Tags) -> int:
    return int(max(tags.get(Tag.BitsPerSample, (1,))))


def _is_raw(tags: Tags) -> bool:
    """Pillow unpacks such a file itself, and has libtiff do any other."""
    return bool(tags.get(Tag.Compression, 1) == 1)


def _has_raw_planes(tags: Tags) -> bool:
    """Pillow takes these for 8 bits, whatever they hold."""
    return tags.get(Tag.PlanarConfiguration) == PLANAR and _is_raw(tags)


def _suits_pillow(tags: ImageFileDirectory_v2) -> bool:
    """Tell whether Pillow reads this right: in full, or 16-bit CMYK to 8 bits."""
    samples, kind = tags.get(Tag.SamplesPerPixel, 1), tags.get(Tag.PhotometricInterpretation)
    is_planar = tags.get(Tag.PlanarConfiguration) == PLANAR
    if _bits(tags) <= 8:
        extras = tags.get(Tag.ExtraSamples, ())
        return not (is_planar and extras) or (kind, extras) == (RGB, (STRAIGHT,))
    if kind not in COLOUR_CHANNELS:
        return not _has_raw_planes(tags)
    (number, *_), is_little_endian = tags.get(Tag.SampleFormat, (UNSIGNED,)), tags.prefix == b"II"
    is_plain = _bits(tags) == 16 if number == UNSIGNED else is_little_endian or _is_raw(tags)
    return (samples, kind) == (1, GREY) and is_plain and not is_planar


def _read_by_others(path: Path, tags: ImageFileDirectory_v2) -> Stored:
    kind = tags.get(Tag.PhotometricInterpretation)
    if (
        kind not in COLOUR_CHANNELS
        or tags.get(Tag.SampleFormat, (UNSIGNED,))[0] not in (UNSIGNED, FLOAT)
        or tags.get(Tag.SamplesPerPixel, 1) > MAX_CHANNELS
    ):
        raise ImageError(path, "this kind of TIFF is not supported.", "Save it as 16-bit RGB.")
    if _suits_ffmpeg(path, tags):
        samples = ffmpeg.decode(_without_other_tags(path), "tiff", path)
    else:
        samples = _by_tifffile(path, tags)
    count, extras = COLOUR_CHANNELS[kind], tags.get(Tag.ExtraSamples) or (STRAIGHT,)
    samples = samples[..., : count + (extras[0] in (PREMULTIPLIED, STRAIGHT))]
    samples = straight(samples) if extras[0] == PREMULTIPLIED else samples
    samples, notes = clipped(samples) if samples.dtype.kind == "f" else (samples, ())
    return Stored(
        samples,
        tags.get(Tag.InterColorProfile),
        read_metadata(tags, {}),
        tags.get(Tag.Orientation),
        (*notes, FIRST_FRAME) if tags.next else notes,
    )


def _suits_ffmpeg(path: Path, tags: Tags) -> bool:
    """FFmpeg comes with ComfyUI, and reads what photo editors write: 16 bits in strips."""
    with path.open("rb") as file:
        is_classic = file.read(4) in SIGNATURES
    layout = tags[Tag.PhotometricInterpretation], tags.get(Tag.SamplesPerPixel, 1)
    is_planar = tags.get(Tag.PlanarConfiguration) == PLANAR
    return (
        is_classic
        and Tag.TileOffsets not in tags
        and _bits(tags) == 16
        and FLOAT not in tags.get(Tag.SampleFormat, ())
        and tags.get(Tag.Compression, 1) in FFMPEG_COMPRESSIONS
        and (layout in ((RGB, 3), (RGB, 4)) or (layout == (GREY, 2) and not is_planar))
    )


def _without_other_tags(path: Path) -> bytearray:
    """Told to report damage, FFmpeg takes any tag that it does not know for damage too."""
    data = bytearray(path.read_bytes())
    order = "<" if data.startswith(b"II") else ">"
    (start,) = struct.unpack_from(f"{order}I", data, 4)
    (count,) = struct.unpack_from(f"{order}H", data, start)
    entry = struct.Struct(f"{order}H10s")  # the tag; its type, count and value
    entries = entry.iter_unpack(data[start + 2 : start + 2 + count * entry.size])
    kept = [entry.pack(tag, rest) for tag, rest in entries if tag in LAYOUT_TAGS]
    directory = struct.pack(f"{order}H", len(kept)) + b"".join(kept) + bytes(4)
    data[start : start + len(directory)] = directory
    return data


def _by_tifffile(path: Path, tags: Tags) -> NDArray[Any]:
    with library("tifffile", PACKAGES, path).TiffFile(path) as file:
        page = file.pages[0]
        try:
            planes = page.asarray(squeeze=False)[:, 0]  # [planes, H, W, channels of each]
        except (ImportError, ValueError, NotImplementedError) as error:
            if find_spec("imagecodecs"):
                raise
            raise not_installed(PACKAGES, path) from error
    samples: NDArray[Any] = np.concatenate(planes, axis=2)
    if samples.dtype.kind == "u" and _bits(tags) not in (8, 16):
        samples = samples.astype(np.float32) / np.float32(2 ** _bits(tags) - 1)
    if tags[Tag.PhotometricInterpretation] == WHITE_IS_ZERO:
        samples[..., 0] = ~samples[..., 0] if samples.dtype.kind == "u" else 1 - samples[..., 0]
    return samples
