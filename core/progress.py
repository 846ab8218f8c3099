"""The one callback that long work reports through."""

from __future__ import annotations

from collections.abc import Callable

Progress = Callable[[float], None]
"""Called with the share of the work that is done, from 0 to 1. It may raise to cancel."""


def no_progress(done: float) -> None:
    """Report to nobody."""


def portion(progress: Progress, start: float, end: float) -> Progress:
    """Return a callback for a step that spans `start` to `end` of the whole."""
    return lambda done: progress(start + (end - start) * done)


def nth_of(progress: Progress, index: int, count: int) -> Progress:
    """Return a callback for one of `count` equal steps."""
    return portion(progress, index / count, (index + 1) / count)


def never_back(progress: Progress) -> Progress:
    """Return a callback for steps that may overlap, which reports the furthest share so far."""
    furthest = 0.0

    def report(done: float) -> None:
        nonlocal furthest
        furthest = max(furthest, done)
        progress(furthest)

    return report
