"""Fetching released weights, which happens only on request."""

from __future__ import annotations

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

from ..core.errors import CheckpointError, FileError, MattingError
from ..core.files import check_free_space, check_output, parents_of, writing
from ..core.progress import Progress, no_progress
from ..core.staging import rename
from ..core.text import format_bytes, quoted
from ..core.user_folder import user_folder
from ..loaders.hub.client import STREAM_BYTES, HubClient
from ..loaders.opening import open_checkpoint
from ..loaders.reading.source import MalformedError, RefusedError
from .options import RELEASED, SEGMENTERS, USUAL_FOLDER


@dataclass(frozen=True)
class DownloadReport:
    path: Path
    file_bytes: int
    resumed_bytes: int
    sha256: str
    is_verified: bool
    """Whether there was a hash to compare with. A mirror may give none for SDMatte."""

    def __str__(self) -> str:
        resumed = f", resumed at {format_bytes(self.resumed_bytes)}" if self.resumed_bytes else ""
        verdict = "as expected" if self.is_verified else "but the server gave none to compare with"
        return (
            f"Wrote {self.path} ({format_bytes(self.file_bytes)}{resumed}).\n"
            f"Its SHA-256 is {self.sha256}, {verdict}."
        )

    def to_json(self) -> dict[str, object]:
        return {
            "path": str(self.path),
            "file_bytes": self.file_bytes,
            "resumed_bytes": self.resumed_bytes,
            "sha256": self.sha256,
            "verified": self.is_verified,
        }


def models_folder() -> Path:
    """Return where segmenters are downloaded to, and looked for."""
    return Path(os.environ.get("WEIGHTSMITH_MODELS") or user_folder() / "models")


def downloaded_segmenter() -> Path | None:
    """Return the largest segmenter in the user's folder."""
    try:
        paths = [models_folder() / file for file in reversed(SEGMENTERS)]
    except RuntimeError:  # there is no home folder
        return None
    return next(filter(os.path.isfile, paths), None)


def download_weights(
    name: str,
    folder: str | os.PathLike[str] = USUAL_FOLDER,
    *,
    overwrite: bool = False,
    progress: Progress = no_progress,
) -> DownloadReport:
    """Fetch released weights, such as sam2.1-tiny or SDMatte_plus.pth, from Hugging Face.

    With no `folder`, a segmenter goes where `load_segmenter` finds it, and SDMatte into the current
    one. What has arrived of an interrupted download stays in a .part file, and the next call goes
    on from there. The file gets its name only when its SHA-256 is right and it opens.
    """
    file = _released_file(name)
    release = RELEASED[file]
    if folder is USUAL_FOLDER and file in SEGMENTERS:
        folder = models_folder()
    path, address = Path(folder, file), f"{release.repository}/{release.file}"
    check_output(path, overwrite=overwrite)
    try:
        client = HubClient(release.repository, "main")
        file_bytes = client.read_part(release.file, 0, 1).file_bytes
    except (MalformedError, RefusedError) as error:
        raise FileError(address, str(error)) from error
    expected = release.sha256 or client.last_sha256

    # Named for what it is a part of, so that two releases are never joined.
    part = path.with_name(f"{file}.{(client.commit or '')[:8]}{file_bytes}.part")
    with parents_of(path), writing(path):
        resumed_bytes = min(part.stat().st_size, file_bytes) if part.exists() else 0
        check_free_space(path, file_bytes - resumed_bytes, on=path.parent)
        try:
            _fetch_rest(client, release.file, part, file_bytes, progress)
        except (MalformedError, RefusedError) as error:
            raise FileError(address, f"{error} A second try goes on where this ended.") from error
        try:
            sha256 = _check_arrived(part, expected)
        except CheckpointError as error:
            part.unlink()
            raise FileError(
                address, f"what arrived was discarded: {error.problem}", error.advice
            ) from error
        rename(part, path)
    return DownloadReport(path, file_bytes, resumed_bytes, sha256, expected is not None)


def _released_file(name: str) -> str:
    for file in RELEASED:
        if name.casefold() in (file.casefold(), Path(file).stem.casefold()):
            return file
    raise MattingError(
        f"{quoted(name)} is not a released model.", f"Choose from {', '.join(RELEASED)}."
    )


def _check_arrived(part: Path, expected: str | None) -> str:
    """Return the file's SHA-256, if it is the expected one and the file opens."""
    digest = hashlib.sha256()
    with part.open("rb") as file:
        while data := file.read(STREAM_BYTES):
            digest.update(data)
    if expected not in (None, sha256 := digest.hexdigest()):
        raise CheckpointError(
            part, f"its SHA-256 is {sha256}, not {expected}.", "Try again, and check HF_ENDPOINT."
        )
    open_checkpoint(part)
    return sha256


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
