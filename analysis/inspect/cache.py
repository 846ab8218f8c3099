"""Reports kept in the user's cache folder. Whatever goes wrong here only costs time.

Layout: one file per model, named by its fingerprint's subject. The first line is a checksum of the
fingerprint's state and the rest, which is the report as JSON. So a half-written file is a miss.
"""

from __future__ import annotations

import hashlib
import json
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, get_args, get_origin, get_type_hints

from ...core.files import writing
from ...core.user_folder import user_folder
from .fingerprints import Fingerprint
from .report import ModelReport

MAX_ENTRIES = 500  # more models than a machine holds; each takes tens of kilobytes
SUFFIX = ".report"
_FAILURES = (OSError, RuntimeError)  # the second: there is no home folder
_fields = cache(get_type_hints)


def cache_folder() -> Path:
    return user_folder() / "inspect"


def load_report(fingerprint: Fingerprint) -> ModelReport | None:
    with suppress(*_FAILURES, ValueError, TypeError, KeyError):
        checksum, _, body = _place(fingerprint).read_bytes().partition(b"\n")
        if checksum == _checksum(fingerprint, body):
            report: ModelReport = _rebuilt(ModelReport, json.loads(body))
            return report
    return None


def store_report(fingerprint: Fingerprint, report: ModelReport) -> None:
    body = json.dumps(report, default=vars).encode()
    with suppress(*_FAILURES):
        cache_folder().mkdir(parents=True, exist_ok=True)
        _place(fingerprint).write_bytes(_checksum(fingerprint, body) + b"\n" + body)
        for path in sorted(_entries(), key=lambda path: path.stat().st_mtime)[:-MAX_ENTRIES]:
            path.unlink()


def clear_cache() -> int:
    """Remove every cached report, and return how many there were."""
    with writing(cache_folder()):
        entries = _entries()
        for path in entries:
            path.unlink(missing_ok=True)
    return len(entries)


def _entries() -> list[Path]:
    return [path for path in cache_folder().glob(f"*{SUFFIX}") if path.is_file()]


def _place(fingerprint: Fingerprint) -> Path:
    return cache_folder() / f"{fingerprint.subject}{SUFFIX}"


def _checksum(fingerprint: Fingerprint, body: bytes) -> bytes:
    return hashlib.sha256(fingerprint.state.encode() + body).hexdigest().encode()


def _rebuilt(kind: Any, value: Any) -> Any:
    """Turn JSON back into the dataclasses and tuples that the type `kind` describes."""
    if isinstance(value, list):
        return tuple(_rebuilt(get_args(kind)[0], item) for item in value)
    if isinstance(value, dict):
        kind = get_args(kind)[0] if get_origin(kind) else kind  # the X of X | None
        return kind(**{name: _rebuilt(own, value[name]) for name, own in _fields(kind).items()})
    return value
