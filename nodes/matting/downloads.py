"""What the loaders' Download button calls. Nothing else in ComfyUI makes us use the network."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from threading import Thread

from aiohttp import web

from ...core.errors import WeightsmithError
from ...core.text import format_bytes, quoted
from .model_kinds import MATTING_MODELS, SEGMENTER_MODELS, ModelKind

KINDS = {file: kind for kind in (SEGMENTER_MODELS, MATTING_MODELS) for file in kind.releases}


class _CancelledError(Exception):
    pass


@dataclass
class _Download:
    is_running: bool = False
    is_cancelled: bool = False
    done: float = 0
    error: str | None = None

    def run(self, file: str) -> None:
        try:
            from ...matting.download import download_weights

            logging.info("%s", download_weights(file, KINDS[file].folder, progress=self._advance))
        except _CancelledError:
            pass
        except WeightsmithError as error:
            self.error = f"The download failed. {error}"
        except Exception:
            logging.exception("Weightsmith could not download %s.", file)
            self.error = "The download failed. ComfyUI's log says why."
        finally:
            self.is_running = False

    def _advance(self, done: float) -> None:
        if self.is_cancelled:
            raise _CancelledError
        self.done = done


_latest = {file: _Download() for file in KINDS}


async def list_downloads(_: web.Request) -> web.Response:
    return web.json_response([_state(file, kind) for file, kind in KINDS.items()])


async def start_download(request: web.Request) -> web.Response:
    """Start on a file, unless it is there or on its way. The answer does not wait for it."""
    file = _released_file(request)
    if not _latest[file].is_running:
        _latest[file] = download = _Download(is_running=not KINDS[file].find(file))
        if download.is_running:
            Thread(target=download.run, args=(file,), daemon=True).start()
    return await list_downloads(request)


async def cancel_download(request: web.Request) -> web.Response:
    """Stop, and keep what has arrived for the next try."""
    _latest[_released_file(request)].is_cancelled = True
    return await list_downloads(request)


def _released_file(request: web.Request) -> str:
    if (file := request.match_info["file"]) not in KINDS:
        raise WeightsmithError(
            f"{quoted(file)} cannot be downloaded.", f"Choose from {', '.join(KINDS)}."
        )
    return file


def _state(file: str, kind: ModelKind) -> dict[str, object]:
    download, file_bytes = _latest[file], kind.releases[file].file_bytes
    return {
        "file": file,
        "kind": kind.key,
        "size": file_bytes and format_bytes(file_bytes),
        "running": download.is_running,  # before `present`, so that an end is never seen as a loss
        "present": bool(kind.find(file)),
        "done": download.done,
        "error": download.error,
    }
