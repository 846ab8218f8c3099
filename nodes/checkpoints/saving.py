"""What the nodes that write share: a numbered output, written again only when it has to be."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from comfy_api.latest import io

from ...core.report import Report
from ...loaders.checkpoint import Checkpoint
from ..host import folders
from ..host.feedback import history_of


class _Written(NamedTuple):
    path: Path
    fingerprint: str
    ui: dict[str, list[Any]]


# ComfyUI's cache cannot tell that an output is gone, so these nodes always run and keep their own.
_written: WeakKeyDictionary[Checkpoint, dict[Hashable, _Written]] = WeakKeyDictionary()


def saved(
    checkpoint: Checkpoint,
    write: Callable[[Path], Report],
    prefix: str,
    suffix: str = "",
    settings: Hashable = None,
) -> io.NodeOutput:
    """Call `write` with the next free path, unless what it last wrote is still there, unchanged."""
    prefix = folders.with_dates(prefix)
    jobs, job = _written.setdefault(checkpoint, {}), (prefix, suffix, settings)
    last = jobs.get(job)
    if last is None or folders.fingerprint(last.path) != last.fingerprint:
        path = folders.numbered_output(prefix, suffix)
        ui = history_of(write(path), checkpoint.notes, files=folders.view_records(path))
        ui["text"] = [text.replace(str(path), folders.output_name(path)) for text in ui["text"]]
        last = jobs[job] = _Written(path, folders.fingerprint(path), ui)
    return io.NodeOutput(ui=last.ui)
