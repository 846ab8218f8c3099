"""Reading the files of one revision of a repository on the Hugging Face Hub, or on a mirror.

huggingface_hub finds the token, follows redirects and waits out a busy server. An answer, or a
redirect before it, names the commit in `X-Repo-Commit` and a file's SHA-256 in `X-Linked-ETag`.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import quote

from huggingface_hub import constants, hf_hub_url, utils

from ..reading.json_files import check_json_size, parse_object
from ..reading.source import MalformedError, RefusedError
from .refusals import BUSY_STATUSES, CHECK_ENDPOINT, AnswerError, check_answer, explained

CHUNK_BYTES = 1 << 18
MAX_STALLS = 3  # answers in a row that break off before they bring anything new

# huggingface_hub is built on requests before version 1, and on httpx since.
_USES_HTTPX = hasattr(utils, "http_stream_backoff")
_request = utils.http_stream_backoff if _USES_HTTPX else partial(utils.http_backoff, stream=True)


class Chunk(NamedTuple):
    """Some bytes of a file, their place in it, and its size if the server tells."""

    data: bytes
    position: int
    file_bytes: int | None


class HubClient:
    """After the first answer that names a commit, it keeps to that commit."""

    def __init__(self, repository: str, revision: str) -> None:
        # huggingface_hub reads these only when imported, and the second only without the first.
        for variable in ("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"):
            if os.environ.get(variable, "").upper() in constants.ENV_VARS_TRUE_VALUES:
                raise RefusedError(
                    f"{variable} is set, so the hub is not asked.",
                    "Unset it, or use a downloaded copy.",
                )
        self.repository, self.revision = repository, revision
        self.commit: str | None = None
        self.last_sha256: str | None = None
        """What the hub last gave as a file's hash."""
        self._endpoint = (os.environ.get("HF_ENDPOINT") or constants.ENDPOINT).strip().rstrip("/")
        self._headers = {"User-Agent": "weightsmith", "Accept-Encoding": "identity"}
        self._explained = partial(explained, self._endpoint, repository, revision)
        with self._explained():
            token = utils.get_token_to_send(None)
        if token and not (token.isascii() and token.isprintable()):
            raise RefusedError(
                "the Hugging Face token has characters that no token has.",
                "Correct HF_TOKEN, or run `hf auth login`.",
            )
        if token:
            self._headers["Authorization"] = f"Bearer {token}"

    def list_files(self) -> list[str] | None:
        """Name every file, or return None if the server does not tell, as some mirrors do not."""
        url = f"{self._endpoint}/api/models/{self.repository}/revision/{quote(self.revision, '')}"
        try:
            listing = parse_object(_joined(self._stream(url, 0, None)), "listing")
            names = [str(file["rfilename"]) for file in listing["siblings"]]
        except (AnswerError, MalformedError, KeyError, TypeError):
            return None  # whatever is wrong with the repository shows again at its first file
        self._pin(listing.get("sha"))
        return names or None

    def read_json(self, name: str) -> bytes:
        return _joined(self.stream(name))

    def read_part(
        self, name: str, start: int, count: int, *, may_skip: bool = False
    ) -> tuple[bytes, int]:
        """Return `count` bytes from `start` on, or fewer where the file ends, and the file's size.

        If the server ignores the range, `may_skip` allows reading up to `start` to get there.
        """
        data, file_bytes = bytearray(), 0
        for chunk in self.stream(name, start, start + count):
            if chunk.file_bytes is None or (chunk.position < start and not may_skip):
                raise AnswerError(
                    "the server ignores range requests, so this cannot be read in parts.",
                    "Download the model, or set HF_ENDPOINT to another server.",
                )
            file_bytes = chunk.file_bytes
            data += chunk.data[start + len(data) - chunk.position :]
        return bytes(data[:count]), file_bytes

    def stream(self, name: str, start: int = 0, end: int | None = None) -> Iterator[Chunk]:
        """Yield a file from `start` to at least `end`. A server that ignores ranges starts at 0."""
        revision = self.commit or self.revision
        with self._explained():
            url = hf_hub_url(self.repository, name, revision=revision, endpoint=self._endpoint)
        return self._stream(url, start, end)

    def _stream(self, url: str, start: int, end: int | None) -> Iterator[Chunk]:
        """Ask for the rest whenever an answer breaks off."""
        stalls = 0
        with self._explained():
            while stalls < MAX_STALLS:
                with self._get(url, start, end) as response:
                    if response.status_code == 416:  # the file ends before the range starts
                        return
                    check_answer(response, url)
                    position, file_bytes = _extent(response, start)
                    yield Chunk(b"", position, file_bytes)
                    for data in _body(response, may_break=file_bytes is not None):
                        yield Chunk(data, position, file_bytes)
                        position += len(data)
                        if end is not None and position > end:
                            break
                if file_bytes is None or position >= min(file_bytes, end or file_bytes):
                    return
                stalls = 0 if position > start else stalls + 1
                start = max(start, position)
        raise RefusedError(f"the server stops at {start:,} of {file_bytes:,} bytes.", "Try again.")

    @contextmanager
    def _get(self, url: str, start: int, end: int | None) -> Iterator[Any]:
        wanted = {"Range": f"bytes={start}-{end - 1 if end else ''}"} if start or end else {}
        with _request(
            "GET",
            url,
            headers=self._headers | wanted,
            timeout=constants.HF_HUB_DOWNLOAD_TIMEOUT,
            retry_on_status_codes=BUSY_STATUSES,
        ) as response:
            for answer in (*response.history, response):
                self._pin(answer.headers.get("X-Repo-Commit"))
                if linked := re.search("[0-9a-f]{64}", answer.headers.get("X-Linked-ETag", "")):
                    self.last_sha256 = linked[0]
            yield response

    def _pin(self, commit: object) -> None:
        if self.commit is None and re.fullmatch("[0-9a-f]{40}", str(commit)):
            self.commit = str(commit)


def _extent(response: Any, start: int) -> tuple[int, int | None]:
    """Return where an answer starts in its file, and the size of the file."""
    if response.status_code != 206:
        length = response.headers.get("Content-Length")
        return 0, int(length) if length and "Content-Encoding" not in response.headers else None
    sent = re.fullmatch(rf"bytes {start}-\d+/(\d+)", response.headers.get("Content-Range", ""))
    if sent is None:
        raise AnswerError("the server sends another range than was asked.", CHECK_ENDPOINT)
    return start, int(sent[1])


def _body(response: Any, *, may_break: bool) -> Iterator[bytes]:
    try:
        yield from (response.iter_bytes if _USES_HTTPX else response.iter_content)(CHUNK_BYTES)
    except Exception:  # each HTTP library has errors of its own
        if not may_break:
            raise


def _joined(chunks: Iterator[Chunk]) -> bytes:
    """Return all of a JSON document, unless it is too large."""
    text = bytearray()
    for data, position, file_bytes in chunks:
        text[position:] = data
        check_json_size(max(len(text), file_bytes or 0), "JSON")
    return bytes(text)
