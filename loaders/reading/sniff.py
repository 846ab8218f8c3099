"""Tell what a file is from its first bytes. Its name is never consulted."""

from __future__ import annotations

import re
from typing import Literal

from .source import DamagedError, RefusedError, truncated

Container = Literal["gguf", "safetensors", "zip", "pickle", "json"]

HEAD_BYTES = 512  # enough for a tar header

# The length that starts a safetensors file can spell any of the later signatures. To spell GGUF's
# it would have to be far above the limit, whereas a GGUF file of 123 tensors has a "{" at byte 8.
CONTAINERS: tuple[tuple[Container, bytes], ...] = (
    ("gguf", rb"GGUF"),
    ("safetensors", rb".{5}\x00{3}\s*\{"),
    ("zip", rb"PK(\x03\x04|\x05\x06)"),
    ("pickle", rb"\x80[\x02-\x05]|\(dp\d|\}q|ccollections\n|L1195\d{20}L"),
)

JSON_START = rb"(\xef\xbb\xbf|\xff\xfe|\xfe\xff\x00)?\s*\{"  # with any byte-order mark

_UNPACK = "Unpack it and open the checkpoint inside."
_EXPORT = "Export the weights as safetensors from the program that wrote it."
OTHER_FORMATS: tuple[tuple[bytes, str, str], ...] = (
    (rb"\x1f\x8b", "a gzip archive", _UNPACK),
    (rb"BZh\d", "a bzip2 archive", _UNPACK),
    (rb"\xfd7zXZ", "an xz archive", _UNPACK),
    (rb"\x28\xb5\x2f\xfd", "a Zstandard archive", _UNPACK),
    (rb"7z\xbc\xaf", "a 7-Zip archive", _UNPACK),
    (rb"Rar!", "a RAR archive", _UNPACK),
    (rb".{257}ustar", "a tar archive", _UNPACK),
    (rb"lmgg|fmgg|tjgg", "a GGML file from before GGUF", "Use the model's GGUF release."),
    (rb"\x89HDF", "an HDF5 (Keras) file", _EXPORT),
    (rb"\x93NUMPY", "a single NumPy array", _EXPORT),
    (rb"\x08[\x01-\x20][\x12\x3a]", "an ONNX model", _EXPORT),
    (rb"\x89PNG|\xff\xd8\xff|RIFF.{4}WEBP", "a picture", "Check the path."),
)

FAILED_DOWNLOADS: tuple[tuple[str, str, str], ...] = (
    (
        r"version https://\S*(git-lfs|git-media|hawser)",
        "this is a Git LFS pointer, not the file that it stands for.",
        "Run `git lfs pull`, or download the file from its web page.",
    ),
    (
        r"<(!doctype|!--|html|head|body|meta|script|title|div|\?xml)",
        "this is a web page (HTML or XML) saved in place of the file.",
        "Download it again with the direct link, signed in if the site asks for that.",
    ),
)


def identify(head: bytes) -> Container:
    """Name the container that a file starts like, or say what the file is instead."""
    for container, signature in CONTAINERS:
        if re.match(signature, head, re.DOTALL):
            return container
    refuse_failed_download(head)
    if re.match(JSON_START, head) and len(head) > 8:
        return "json"
    for signature, kind, advice in OTHER_FORMATS:
        if re.match(signature, head, re.DOTALL):
            raise RefusedError(f"this is {kind}, which Weightsmith does not open.", advice)
    if len(head) <= 8:
        raise truncated("it is too short for any header")
    if not any(head):
        raise DamagedError(
            "the file is corrupt: it starts with zeros, as an unfinished download does.",
            "Download it again.",
        )
    raise RefusedError(
        "this is not a safetensors file, a GGUF file or a PyTorch checkpoint: it starts with "
        f"{head[:48]!r}.",
        "Check the path, or download it again.",
    )


def refuse_failed_download(head: bytes) -> None:
    """Recognise what a download leaves behind when it did not get the file."""
    if not head:
        raise DamagedError("the file is empty.", "Download or copy it again.")
    text = head.decode("utf-8-sig", "replace").lstrip()
    for pattern, problem, advice in FAILED_DOWNLOADS:
        if re.match(pattern, text, re.IGNORECASE):
            raise DamagedError(problem, advice)
