"""FFmpeg's still-image codecs, through PyAV. Pillow holds no colour of more than 8 bits."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .stored import MAX_PIXELS, library

# Left alone, a decoder hides damage. Its pixel limit counts rows with their padding.
STRICT = {"err_detect": "crccheck+explode", "max_pixels": str(2 * MAX_PIXELS)}
EXACT_COLOURS = "bicubic+accurate_rnd+full_chroma_int"


def decode(data: bytes | bytearray, codec: str, path: Path) -> NDArray[Any]:
    """Return the samples [H, W, C] in the `data` of a file, which is one packet of `codec`."""
    av = library("av", "av", path)
    decoder = av.CodecContext.create(codec, "r")
    decoder.options, decoder.thread_count = dict(STRICT), 1
    return samples_of((decoder.decode(av.Packet(data)) or decoder.decode(None))[0])


def sample_bits(path: Path, demuxer: str) -> int:
    with path.open("rb") as file, library("av", "av", path).open(file, format=demuxer) as container:
        layout = container.streams.video[0].format
        return int(layout.components[0].bits) if layout else 0


def samples_of(frame: Any) -> NDArray[Any]:
    """Copy a frame's grey or RGB samples of 8, 16 or 32 bits, and any alpha, as [H, W, C]."""
    layout = frame.format
    is_float = "f16" in layout.name or "f32" in layout.name
    dtype = np.dtype(f"{'f' if is_float else 'u'}{layout.components[0].bits // 8}")
    stored = dtype.newbyteorder(">" if layout.is_big_endian else "<")
    count = len(layout.components) // len(frame.planes)
    shape, steps = (frame.height, frame.width, count), (count * dtype.itemsize, dtype.itemsize)
    planes: list[NDArray[Any]] = [
        np.ndarray(shape, stored, plane, strides=(plane.line_size, *steps))
        for plane in frame.planes
    ]
    order = dict.fromkeys(component.plane for component in layout.components)  # G comes first
    return np.concatenate([planes[index] for index in order], axis=2, dtype=dtype)


def rgb_samples_of(frame: Any) -> NDArray[Any]:
    """Return a video frame as RGB [H, W, 3], of 16 bits if it has more than 8."""
    from av.filter import Graph

    # Unlike a frame's own method, the filter follows its matrix and range in every PyAV.
    graph, is_deep = Graph(), frame.format.components[0].bits > 8
    graph.link_nodes(
        graph.add(
            "buffer",
            video_size=f"{frame.width}x{frame.height}",
            pix_fmt=frame.format.name,
            time_base="1",
        ),
        graph.add("scale", flags=EXACT_COLOURS),
        graph.add("format", "gbrp16le" if is_deep else "gbrp"),
        graph.add("buffersink"),
    ).configure()
    graph.push(frame)
    return samples_of(graph.pull())


def encode_png(levels: NDArray[np.uint16], path: Path) -> bytes:
    """Return RGB or RGBA [H, W, C] as the bytes of a 16-bit PNG that is meant for `path`."""
    av = library("av", "av", path)
    encoder = av.CodecContext.create("png", "w")
    encoder.height, encoder.width, channels = levels.shape
    encoder.pix_fmt = "rgba64be" if channels == 4 else "rgb48be"
    # Higher levels take several times as long, for nothing: the low bytes are noise.
    encoder.options, encoder.thread_count = {"pred": "paeth", "compression_level": "2"}, 1
    frame = av.VideoFrame.from_ndarray(levels, format=encoder.pix_fmt)
    return b"".join(map(bytes, encoder.encode(frame) + encoder.encode(None)))
