"""The files that a run has read, whichever library opened them and under whatever name."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

_runs: list[set[tuple[int, int]]] = []


@contextmanager
def watching_reads() -> Iterator[None]:
    """Note each file that the process opens to read. For a command, whose process is one run."""
    _listen()
    with separate_reads():
        yield


@contextmanager
def separate_reads() -> Iterator[None]:
    """Forget afterwards what the block read, such as a file that is about to be replaced."""
    _runs.append(set())
    try:
        yield
    finally:
        _runs.pop()


def was_read(path: Path) -> bool:
    with suppress(OSError):
        return any(_identity(path) in files for files in _runs)
    return False


@cache
def _listen() -> None:
    sys.addaudithook(_note_read)  # it cannot be removed again


def _note_read(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and _runs and not arguments[2] & (os.O_WRONLY | os.O_RDWR):
        with suppress(OSError, ValueError):
            _runs[-1].add(_identity(arguments[0]))


def _identity(path: Path) -> tuple[int, int]:
    status = os.stat(path)  # noqa: PTH116 (the hook is also given text and descriptors)
    return status.st_dev, status.st_ino
