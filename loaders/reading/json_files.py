"""JSON from headers, indexes and configs."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

from ...core.text import quoted
from .sniff import HEAD_BYTES, refuse_failed_download
from .source import MalformedError, RefusedError, SourceFile, reading

MAX_JSON_BYTES = 100_000_000  # the safetensors format's own limit on its header
PLAIN_STRING = r'"([^"\\\0-\x1f]*)"'
RUN = "\0"  # a key that JSON can spell in only one way


def check_json_size(size: int, what: str) -> None:
    if size > MAX_JSON_BYTES:
        raise RefusedError(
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


def parse_around_run(text: bytes, member: str) -> tuple[dict[str, Any], list[list[str]]] | None:
    """Parse an object in which one run of members is alike, three times as fast as `json` does.

    `member` matches a member and its comma, as valid JSON without escapes. Return the object with
    the key `RUN` in place of the run, and a list for each of the pattern's groups. For text that
    has no single run or is not sound, return None: `parse_object` then says what is wrong.
    """
    pattern, placeholder = re.compile(member, re.ASCII), json.dumps(RUN)
    try:
        parts, step = pattern.split(text.decode()), pattern.groups + 1
        before, *between, after = parts[::step]
        if any(between) or placeholder in before or placeholder in after:
            return None
        outline = parse_object(f"{before}{placeholder}:0,{after}".encode(), "", unique_keys=True)
    except (ValueError, MalformedError):
        return None
    return outline, [parts[group::step] for group in range(1, step)]


def read_object(path: Path) -> dict[str, Any]:
    """Read a file that holds one JSON object."""
    with reading(path):
        return parse_object(read_json_bytes(path), "content")


def read_json_bytes(path: Path) -> bytes:
    """Read a file that should be JSON, unless it is too large or a failed download."""
    source = SourceFile.at(path)
    with source.open() as file:
        check_json_size(source.size, "JSON")
        text = file.read()
        refuse_failed_download(text[:HEAD_BYTES])
    return text


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    value = dict(pairs)
    if len(value) < len(pairs):
        seen = set()
        for key, _ in pairs:
            if key in seen:
                raise MalformedError(f"its header lists {quoted(key)} twice")
            seen.add(key)
    return value
