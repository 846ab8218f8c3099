"""Which reader takes an image file, by its first bytes, and one message for whatever fails."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from pathlib import Path

from PIL import Image, UnidentifiedImageError

from ...core.errors import ImageError
from . import exr, heif, tiff
from .pillow import read_by_pillow
from .stored import Stored, too_large


def read_file(path: Path) -> Stored:
    """Return a file's first frame."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about metadata, and about Pillow's own size limit
            return _reader(path)(path)
    except Image.DecompressionBombError as error:
        raise too_large(path) from error
    except FileNotFoundError as error:
        raise ImageError(path, "there is no such file.", "Check the path.") from error
    except UnidentifiedImageError as error:
        problem = "this is not an image that can be read."
        raise ImageError(path, problem, "Save it as PNG.") from error
    except (ImageError, MemoryError):
        raise
    except Exception as error:  # decoders raise all kinds
        cause = " ".join(str(getattr(error, "strerror", None) or error).split()) or "it is damaged"
        raise ImageError(path, f"cannot read this image ({cause}).", "Save it again.") from error


def _reader(path: Path) -> Callable[[Path], Stored]:
    with path.open("rb") as file:
        head = file.read(12)
    if head.startswith(tiff.SIGNATURES + tiff.BIG_SIGNATURES):
        return tiff.read_tiff
    if head.startswith(exr.SIGNATURE):
        return exr.read_exr
    return heif.read_heif if heif.SIGNATURE.match(head) else read_by_pillow
