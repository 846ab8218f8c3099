"""HTTP requests to one revision of one repository on the Hugging Face Hub, or on a mirror.

`ENDPOINT/OWNER/NAME/resolve/REVISION/FILE` gives a file, often by a redirect to a storage host,
and names the commit in `X-Repo-Commit` and a large file's SHA-256 in `X-Linked-ETag`.
`ENDPOINT/api/models/OWNER/NAME/revision/REVISION` lists the files, but mirrors may not serve it.
Failures are told apart by `X-Error-Code`.
"""

from __future__ import annotations

import re
import ssl
import time
import urllib.request
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from http.client import HTTPException, HTTPResponse, IncompleteRead
from typing import TypeVar
from urllib.parse import quote, urljoin, urlsplit

from ...core.text import printable, quoted
from ..reading.json_files import MAX_JSON_BYTES, check_json_size, parse_object
from ..reading.source import MalformedError, RefusedError
from .settings import check_online, find_endpoint, find_token, is_web_address

TIMEOUT_SECONDS = 20.0  # of silence; a storage host can take several to find a cold file
RETRY_PAUSES_SECONDS = (0.5, 2.0)  # outlasts a hiccup, and still fails soon without a network
STREAM_BYTES = 1 << 20
MAX_REDIRECTS = 5  # a renamed repository behind a mirror takes three

_REDIRECTS = (301, 302, 303, 307, 308)
_TRANSIENT = (408, 429, 500, 502, 503, 504)
_COMMIT = re.compile(r"[0-9a-f]{40}")
_SHA256 = re.compile(r"[0-9a-f]{64}")
_CONTENT_RANGE = re.compile(r"bytes (\d{1,18})-\d+/(\d{1,18})")
_SIGN_IN = "set HF_TOKEN to a token that may read it, or run `hf auth login`"

_Result = TypeVar("_Result")


class AnswerError(RefusedError):
    """The server answered, but not with what was asked for."""


class AbsentError(AnswerError):
    """The server has no such file."""


class _BusyError(AnswerError):
    """The server may answer if it is asked again."""


@dataclass(frozen=True)
class Part:
    """Some bytes of a file, and the size of all of it."""

    data: bytes
    file_bytes: int


class HubClient:
    """Reads a repository's files. After the first answer that names a commit, it keeps to that."""

    def __init__(self, repository: str, revision: str) -> None:
        check_online()
        self.repository = repository
        self.revision = revision
        self.commit: str | None = None
        self.last_sha256: str | None = None
        """What the hub last gave as a file's hash."""
        self._endpoint = find_endpoint()
        self._host = urlsplit(self._endpoint).netloc
        self._token = find_token()
        self._opener = _opener()

    def list_files(self) -> list[str] | None:
        """Name every file, or return None if the server does not tell."""
        url = f"{self._endpoint}/api/models/{self.repository}/revision/{self._quoted_revision()}"
        try:
            listing = parse_object(self._get(url, {}, _read_document), "listing")
        except (AnswerError, MalformedError):
            return None  # whatever is wrong with the repository shows again at its first file
        self._pin(listing.get("sha"))
        files = listing.get("siblings")
        if not isinstance(files, list):
            return None
        names = (file.get("rfilename") for file in files if isinstance(file, dict))
        return [name for name in names if isinstance(name, str)] or None

    def read_document(self, name: str) -> bytes:
        """Return all of a JSON file."""
        return self._get(self._url_of(name), {}, _read_document)

    def read_part(self, name: str, start: int, count: int, *, may_skip: bool = False) -> Part:
        """Return `count` bytes from `start` on, or fewer where the file ends.

        If the server ignores the range, `may_skip` allows reading up to `start` to get there.
        """
        headers = {"Range": f"bytes={start}-{start + count - 1}"}
        read = partial(_read_part, start=start, count=count, may_skip=may_skip)
        return self._get(self._url_of(name), headers, read)

    def stream(self, name: str, start: int, store: Callable[[int, bytes], None]) -> None:
        """Hand `store` a file's bytes and their places, until it or the connection ends.

        They begin at `start`, or at 0 if the server ignores the range.
        """
        read = partial(_stream, start=start, store=store)
        self._get(self._url_of(name), {"Range": f"bytes={start}-"}, read)

    def _url_of(self, name: str) -> str:
        return f"{self._endpoint}/{self.repository}/resolve/{self._quoted_revision()}/{quote(name)}"

    def _quoted_revision(self) -> str:
        return self.commit or quote(self.revision, safe="")

    def _pin(self, commit: object) -> None:
        if self.commit is None and isinstance(commit, str) and _COMMIT.fullmatch(commit):
            self.commit = commit

    def _get(
        self, url: str, headers: dict[str, str], read: Callable[[HTTPResponse], _Result]
    ) -> _Result:
        def attempt() -> _Result:
            with self._follow(url, headers) as response:
                self._check(response)
                return read(response)

        for pause_seconds in RETRY_PAUSES_SECONDS:
            try:
                return attempt()
            except (OSError, HTTPException, _BusyError):
                time.sleep(pause_seconds)
        try:
            return attempt()
        except (OSError, HTTPException) as error:
            raise RefusedError(
                f"the connection to {self._host} failed "
                f"({printable(str(getattr(error, 'reason', error)))}).",
                "Check the network, the proxy and HF_ENDPOINT.",
            ) from error

    def _follow(self, url: str, headers: dict[str, str]) -> HTTPResponse:
        for _ in range(MAX_REDIRECTS + 1):
            request = urllib.request.Request(url, headers={"User-Agent": "weightsmith", **headers})
            if self._token and urlsplit(url)[:2] == urlsplit(self._endpoint)[:2]:
                request.add_header("Authorization", f"Bearer {self._token}")
            response: HTTPResponse = self._opener.open(request, timeout=TIMEOUT_SECONDS)
            self._pin(response.headers["X-Repo-Commit"])
            if linked := _SHA256.search(response.headers.get("X-Linked-ETag", "")):
                self.last_sha256 = linked[0]
            if response.status not in _REDIRECTS:
                return response
            response.close()
            url = _redirected(url, response.headers.get("Location", ""))
        raise AnswerError(
            f"{self._host} redirects more than {MAX_REDIRECTS} times.", "Check HF_ENDPOINT."
        )

    def _check(self, response: HTTPResponse) -> None:
        status, code = response.status, response.headers["X-Error-Code"]
        if code == "GatedRepo":
            raise AnswerError(
                "this model is gated.",
                f"Accept its terms at {self._endpoint}/{self.repository}, and {_SIGN_IN}.",
            )
        if code == "RevisionNotFound":
            raise AnswerError(
                f"the repository has no revision {quoted(self.revision)}.",
                "Give a branch, a tag or a commit after the @.",
            )
        if code == "RepoNotFound" or status == 401:
            raise AnswerError(
                f"{self._host} has no such repository, or it is private.",
                f"Check the name; if it is private, {_SIGN_IN}.",
            )
        if status == 403:
            raise AnswerError(
                f"{self._host} refuses access (HTTP 403).",
                f"If the model is gated or private, {_SIGN_IN}.",
            )
        if status == 404:
            raise AbsentError(f"{self._host} has no such file.", "Check the name and the revision.")
        if status in _TRANSIENT:
            raise _BusyError(f"{self._host} is busy or down (HTTP {status}).", "Try again later.")
        if status not in (200, 206, 416):
            raise AnswerError(f"{self._host} answers with HTTP {status}.", "Check HF_ENDPOINT.")
        if status != 416 and response.headers.get_content_type() == "text/html":
            raise AnswerError(
                f"{self._host} answers with a web page (HTML) in place of the file.",
                "Check HF_ENDPOINT, and whether the network wants you to sign in.",
            )


def _read_document(response: HTTPResponse) -> bytes:
    if response.length is not None:
        check_json_size(response.length, "JSON")
        return response.read()
    data = response.read(MAX_JSON_BYTES + 1)
    check_json_size(len(data), "JSON")
    return data


def _read_part(response: HTTPResponse, start: int, count: int, may_skip: bool) -> Part:
    if response.status == 416:  # the file ends before the range starts
        return Part(b"", 0)
    if response.status == 206:
        file_bytes = _check_range(response, start)
        return Part(_read_exactly(response, min(count, max(0, file_bytes - start))), file_bytes)
    if response.length is None or (start and not may_skip):
        raise AnswerError(
            "the server ignores range requests, so this cannot be read without the whole file.",
            "Download the model, or set HF_ENDPOINT to another server.",
        )
    file_bytes = response.length
    return Part(_read_exactly(response, min(start + count, file_bytes))[start:], file_bytes)


def _stream(response: HTTPResponse, start: int, store: Callable[[int, bytes], None]) -> None:
    if response.status == 416:
        return
    if response.status == 206:
        _check_range(response, start)
    position = start if response.status == 206 else 0
    try:
        while data := response.read(STREAM_BYTES):
            store(position, data)
            position += len(data)
    except (OSError, HTTPException):
        if position <= start:  # or else asking again from `start` would throw away what came
            raise


def _check_range(response: HTTPResponse, start: int) -> int:
    """Return the size of the whole file."""
    sent = _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", ""))
    if sent is None or int(sent[1]) != start:
        raise AnswerError("the server sends another range than was asked.", "Check HF_ENDPOINT.")
    return int(sent[2])


def _read_exactly(response: HTTPResponse, count: int) -> bytes:
    data = response.read(count)
    if len(data) < count:
        raise IncompleteRead(data, count - len(data))
    return data


def _redirected(url: str, location: str) -> str:
    location = quote(location, safe="%/:?#[]@!$&'()*+,;=", encoding="latin-1")
    try:
        target = urljoin(url, location)
    except ValueError:
        target = ""
    safe_schemes = "https", urlsplit(url).scheme
    if not is_web_address(target) or urlsplit(target).scheme not in safe_schemes:
        raise AnswerError(
            "the server redirects to an address that is not HTTPS.", "Check HF_ENDPOINT."
        )
    return target


def _opener() -> urllib.request.OpenerDirector:
    """Build an opener that hands back redirects and errors as they are."""
    opener = urllib.request.OpenerDirector()
    opener.add_handler(urllib.request.ProxyHandler())
    opener.add_handler(urllib.request.HTTPHandler())
    opener.add_handler(urllib.request.HTTPSHandler(context=ssl.create_default_context()))
    return opener
