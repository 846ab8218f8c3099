"""How a node talks back: its progress bar, and what a headless run finds in /history."""

from __future__ import annotations

from typing import Any

import comfy.model_management
import comfy.utils

from ..core.progress import Progress

BAR_STEPS = 1_000


def node_progress() -> Progress:
    """Return a callback that moves the running node's bar, and raises when the user cancels."""
    bar = comfy.utils.ProgressBar(BAR_STEPS)

    def report(done: float) -> None:
        comfy.model_management.throw_exception_if_processing_interrupted()  # the bar is throttled
        bar.update_absolute(round(done * BAR_STEPS))

    return report


def history(text: str, report: dict[str, Any], **lists: list[Any]) -> dict[str, list[Any]]:
    """Return a node's `ui`. ComfyUI takes apart any value that is not a list."""
    return {"text": [text], "report": [report], **lists}
