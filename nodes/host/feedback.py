"""How a node talks back: its progress bar, and what a headless run finds in /history."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

import comfy.model_management
import comfy.utils
from comfy_api.latest import io

from ...core.progress import Progress
from ...core.report import Report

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


def history_of(
    report: Report, notes: Sequence[str] = (), **lists: list[Any]
) -> dict[str, list[Any]]:
    """Return a report as a `ui`. Its warnings are the `notes` from upstream, and its own."""
    content = report.to_json()
    warnings = list(dict.fromkeys([*notes, *content.get("notes", ())]))
    return history(str(report), content, warnings=warnings, **lists)


def always_changed() -> float:
    """A new NaN each time: ComfyUI's cache takes the same object, even math.nan, for equal."""
    return float("nan")


def report_outputs() -> list[io.Output]:
    return [
        io.String.Output("text", tooltip="The report, for people."),
        io.String.Output("json", tooltip="The report as JSON."),
    ]


def reported(
    report: Report, after: Sequence[Any], before: Sequence[Any] = (), notes: Sequence[str] = ()
) -> io.NodeOutput:
    """Fill `report_outputs` between other values. The node's chart is drawn from the same JSON."""
    ui = history_of(report, notes)
    return io.NodeOutput(*before, str(report), json.dumps(ui["report"][0]), *after, ui=ui)
