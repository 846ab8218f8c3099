"""Fetching released weights, which happens only on request."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ..core.errors import CheckpointError, FileError, MattingError
from ..core.files import check_free_space, check_output
from ..core.progress import Progress, no_progress
from ..core.staging import Stage, rename
from ..core.text import escaped, format_bytes, quoted
from ..core.user_folder import user_folder
from ..loaders.opening import open_checkpoint
from ..loaders.reading.source import RefusedError, reading
from .options import RELEASED, SEGMENTERS, USUAL_FOLDER

if TYPE_CHECKING:
    from ..loaders.hub.client import Chunk

HASH_CHUNK_BYTES = 1 << 20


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
            f"Wrote {escaped(self.path)} ({format_bytes(self.file_bytes)}{resumed}).\n"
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
    from ..loaders.hub.client import HubClient

    file = _released_file(name)
    release = RELEASED[file]
    if folder is USUAL_FOLDER and file in SEGMENTERS:
        folder = models_folder()
    path, address = Path(folder, file), Path(release.repository, release.file)
    check_output(path, overwrite=overwrite)
    with reading(address):
        client = HubClient(release.repository, "main")
        _, file_bytes = client.read_part(release.file, 0, 1)
    expected = release.sha256 or client.last_sha256

    # Named for what it is a part of, so that two releases are never joined.
    part = path.with_name(f"{file}.{(client.commit or '')[:8]}{file_bytes}.part")
    with Stage(path).held() as stage:
        resumed_bytes = min(part.stat().st_size, file_bytes) if part.exists() else 0
        check_free_space(path, file_bytes - resumed_bytes, on=path.parent)
        try:
            _store(client.stream(release.file, resumed_bytes), part, file_bytes, progress)
        except RefusedError as error:
            advice = f"{error.advice} A second try goes on where this ended."
            raise FileError(address, error.problem, advice) from error
        try:
            sha256 = _check_arrived(part, expected)
        except CheckpointError as error:
            part.unlink()
            raise FileError(
                address, f"what arrived was discarded: {error.problem}", error.advice
            ) from error
        rename(part, stage.new)
        stage.publish(overwrite=overwrite)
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
        while data := file.read(HASH_CHUNK_BYTES):
            digest.update(data)
    if expected not in (None, sha256 := digest.hexdigest()):
        raise CheckpointError(
            part, f"its SHA-256 is {sha256}, not {expected}.", "Try again, and check HF_ENDPOINT."
        )
    open_checkpoint(part)
    return sha256


def _store(chunks: Iterator[Chunk], part: Path, file_bytes: int, progress: Progress) -> None:
    part.touch()
    with part.open("r+b") as output:
        for data, position, _ in chunks:
            if position + len(data) > file_bytes:
                raise RefusedError(
                    f"the server sends more than the {file_bytes:,} bytes that it named.",
                    "Check HF_ENDPOINT.",
                )
            if data:
                output.seek(position)
                output.write(data)
                progress(output.tell() / file_bytes)
        output.truncate(min(output.seek(0, os.SEEK_END), file_bytes))
        os.fsync(output.fileno())
