"""Fetching the released SDMatte weights, which happens only on request."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from ..core.errors import CheckpointError, FileError, MattingError
from ..core.files import check_free_space, check_output, parents_of, patiently, writing
from ..core.progress import Progress, no_progress
from ..core.text import format_bytes, quoted
from ..loaders.hub_client import HubClient
from ..loaders.opening import open_checkpoint
from ..loaders.source import MalformedError, RefusedError
from .options import RELEASED


@dataclass(frozen=True)
class DownloadReport:
    path: Path
    file_bytes: int
    resumed_bytes: int

    def __str__(self) -> str:
        resumed = f", resumed at {format_bytes(self.resumed_bytes)}" if self.resumed_bytes else ""
        return f"Wrote {self.path} ({format_bytes(self.file_bytes)}{resumed})."

    def to_json(self) -> dict[str, object]:
        return {
            "path": str(self.path),
            "file_bytes": self.file_bytes,
            "resumed_bytes": self.resumed_bytes,
        }


def download_weights(
    name: str,
    folder: str | os.PathLike[str] = ".",
    *,
    overwrite: bool = False,
    progress: Progress = no_progress,
) -> DownloadReport:
    """Fetch released weights, such as SDMatte or SDMatte_plus.pth, from Hugging Face.

    What has arrived of an interrupted download stays in a .part file, and the next call goes on
    from there. The file gets its name only when it has the server's size and opens as a checkpoint.
    """
    file = _released_file(name)
    path, address = Path(folder, file), f"{RELEASED[file]}/{file}"
    check_output(path, overwrite=overwrite)
    try:
        client = HubClient(RELEASED[file], "main")
        file_bytes = client.read_part(file, 0, 1).file_bytes
    except (MalformedError, RefusedError) as error:
        raise FileError(address, str(error)) from error

    # Named for what it is a part of, so that two releases are never joined.
    part = path.with_name(f"{file}.{(client.commit or '')[:8]}{file_bytes}.part")
    with parents_of(path), writing(path):
        resumed_bytes = min(part.stat().st_size, file_bytes) if part.exists() else 0
        check_free_space(path, file_bytes - resumed_bytes, on=path.parent)
        try:
            _fetch_rest(client, file, part, file_bytes, progress)
        except (MalformedError, RefusedError) as error:
            raise FileError(address, f"{error} A second try goes on where this ended.") from error
        try:
            open_checkpoint(part)
        except CheckpointError as error:
            part.unlink()
            raise FileError(address, f"what arrived was discarded: {error.problem}") from error
        patiently(part.replace, path)
    return DownloadReport(path, file_bytes, resumed_bytes)


def _released_file(name: str) -> str:
    for file in RELEASED:
        if name.casefold() in (file.casefold(), Path(file).stem.casefold()):
            return file
    raise MattingError(
        f"{quoted(name)} is not a released model. Choose from {', '.join(RELEASED)}."
    )


def _fetch_rest(
    client: HubClient, file: str, part: Path, file_bytes: int, progress: Progress
) -> None:
    part.touch()
    with part.open("r+b") as output:

        def store(position: int, data: bytes) -> None:
            if position + len(data) > file_bytes:
                raise RefusedError(f"the server sends more than the {file_bytes:,} bytes it named.")
            with writing(part):
                output.seek(position)
                output.write(data)
            progress((position + len(data)) / file_bytes)

        while (held_bytes := output.seek(0, os.SEEK_END)) < file_bytes:
            client.stream(file, held_bytes, store)
            if output.seek(0, os.SEEK_END) == held_bytes:
                raise RefusedError(f"the server stops at {held_bytes:,} of {file_bytes:,} bytes.")
        output.truncate(file_bytes)
        os.fsync(output.fileno())
