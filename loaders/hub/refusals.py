"""What to tell the user when a request to the hub fails."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from huggingface_hub import errors, utils

from ...core.text import printable, quoted
from ..reading.source import RefusedError

BUSY_STATUSES = (408, 429, 500, 502, 503, 504)
CHECK_ENDPOINT = "Check HF_ENDPOINT."
_SIGN_IN = "set HF_TOKEN to a token that may read it, or run `hf auth login`"


class AnswerError(RefusedError):
    """The server answered, but not with what was asked for."""


class AbsentError(AnswerError):
    """The server has no such file."""


def check_answer(response: Any, url: str) -> None:
    utils.hf_raise_for_status(response)
    if response.status_code not in (200, 206):
        raise AnswerError(f"the server answers with HTTP {response.status_code}.", CHECK_ENDPOINT)
    if url.startswith("https:") and not str(response.url).startswith("https:"):
        raise AnswerError("the server redirects to an address that is not HTTPS.", CHECK_ENDPOINT)
    if response.headers.get("Content-Type", "").startswith("text/html"):
        raise AnswerError(
            "the server answers with a web page (HTML) in place of the file.",
            "Check HF_ENDPOINT, and whether the network wants you to sign in.",
        )


@contextmanager
def explained(endpoint: str, repository: str, revision: str) -> Iterator[None]:
    """Put into words what huggingface_hub raises. The classes depend on its HTTP library."""
    try:
        yield
    except RefusedError:
        raise
    except errors.HFValidationError as error:
        raise RefusedError("no repository can have this name.", "Check the name.") from error
    except Exception as error:
        status = getattr(getattr(error, "response", None), "status_code", 0)
        if status >= 400:
            raise _refusal(error, status, f"{endpoint}/{repository}", revision) from error
        raise RefusedError(
            f"the connection to {endpoint} failed ({printable(str(error) or repr(error))}).",
            "Check the network, the proxy and HF_ENDPOINT.",
        ) from error


def _refusal(error: Any, status: int, page: str, revision: str) -> AnswerError:
    if status == 401 and "Authorization" in error.response.request.headers:
        return AnswerError(
            "the hub does not accept your Hugging Face token, which is wrong or has expired.",
            "Correct or unset HF_TOKEN, or run `hf auth login`.",
        )
    if isinstance(error, errors.GatedRepoError):
        return AnswerError("this model is gated.", f"Accept its terms at {page}, and {_SIGN_IN}.")
    if isinstance(error, errors.RevisionNotFoundError):
        return AnswerError(
            f"the repository has no revision {quoted(revision)}.",
            "Give a branch, a tag or a commit after the @.",
        )
    if isinstance(error, errors.RepositoryNotFoundError) or status == 401:
        return AnswerError(
            "the server has no such repository, or it is private.",
            f"Check the name; if it is private, {_SIGN_IN}.",
        )
    if status == 403:
        return AnswerError(
            "the server refuses access (HTTP 403).", f"If the model is private, {_SIGN_IN}."
        )
    if status == 404:
        return AbsentError("the server has no such file.", "Check the name and the revision.")
    if status in BUSY_STATUSES:
        return AnswerError(f"the server is busy or down (HTTP {status}).", "Try again later.")
    return AnswerError(f"the server answers with HTTP {status}.", CHECK_ENDPOINT)
