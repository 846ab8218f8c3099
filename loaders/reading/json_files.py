"""JSON from headers, indexes and configs."""

from __future__ import annotations

import json
from collections import Counter
from pathlib import Path
from typing import Any

from ...core.text import quoted
from .file_system import DISK, FileSystem
from .sniff import HEAD_BYTES, refuse_failed_download
from .source import DamagedError, MalformedError, reading

MAX_JSON_BYTES = 100_000_000  # the safetensors format's own limit on its header


def check_json_size(size: int, what: str) -> None:
    if size > MAX_JSON_BYTES:
        raise DamagedError(
            f"its {what} takes {size:,} bytes and the limit is {MAX_JSON_BYTES:,}.",
            "The file is probably corrupt; download it again.",
        )


def parse_object(text: bytes, what: str, *, unique_keys: bool = False) -> dict[str, Any]:
    """Parse a JSON object in UTF-8, -16 or -32, with or without a byte-order mark."""
    try:
        value = json.loads(text, object_pairs_hook=_without_repeats if unique_keys else None)
    except RecursionError as error:
        raise MalformedError(f"its {what} is nested too deeply") from error
    except ValueError as error:
        raise MalformedError(f"its {what} is not valid JSON ({error})") from error
    if not isinstance(value, dict):
        raise MalformedError(f"its {what} is not a JSON object")
    return value


def read_object(path: Path, file_system: FileSystem = DISK) -> dict[str, Any]:
    """Read a file that holds one JSON object."""
    with reading(path):
        return parse_object(read_json_bytes(path, file_system), "content")


def read_json_bytes(path: Path, file_system: FileSystem = DISK) -> bytes:
    """Read a file that should be JSON, unless it is too large or a failed download."""
    source = file_system.source(path)
    with source.open() as file:
        check_json_size(source.size, "JSON")
        text = file.read()
        refuse_failed_download(text[:HEAD_BYTES])
    return text


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    value = dict(pairs)
    if len(value) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise MalformedError(f"its header lists {quoted(key)} twice")
    return value
