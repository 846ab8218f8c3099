"""Where the hub is and who asks, from the variables and the file that huggingface_hub reads."""

from __future__ import annotations

import os
from pathlib import Path
from urllib.parse import urlsplit

from ..reading.source import RefusedError

DEFAULT_ENDPOINT = "https://huggingface.co"


def check_online() -> None:
    if _is_set("HF_HUB_OFFLINE"):
        raise RefusedError(
            "HF_HUB_OFFLINE is set, so the hub is not asked.",
            "Unset it, or give the path of a downloaded copy.",
        )


def is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        host = (parts.hostname or "").encode("idna")
        return parts.scheme in ("http", "https") and bool(host) and parts.port != 0
    except ValueError:
        return False


def find_endpoint() -> str:
    endpoint = os.environ.get("HF_ENDPOINT", "").strip().rstrip("/") or DEFAULT_ENDPOINT
    if not is_web_address(endpoint) or not endpoint.isascii() or "@" in endpoint:
        raise RefusedError(
            f"HF_ENDPOINT is not an address such as {DEFAULT_ENDPOINT}.", "Correct it."
        )
    return endpoint


def find_token() -> str:
    """Return the token to send, or an empty string."""
    if _is_set("HF_HUB_DISABLE_IMPLICIT_TOKEN"):
        return ""
    token = os.environ.get("HF_TOKEN", "").strip() or _saved_token()
    if not (token.isascii() and token.isprintable()):
        raise RefusedError(
            "the Hugging Face token has characters that no token has.",
            "Correct HF_TOKEN, or run `hf auth login`.",
        )
    return token


def _saved_token() -> str:
    cache = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    home = os.environ.get("HF_HOME") or Path(cache, "huggingface")
    path = Path(os.environ.get("HF_TOKEN_PATH") or Path(home, "token"))
    try:
        return path.expanduser().read_text(encoding="utf-8-sig", errors="replace").strip()
    except (OSError, RuntimeError):  # the second: there is no home folder
        return ""


def _is_set(variable: str) -> bool:
    return os.environ.get(variable, "").upper() in ("1", "ON", "YES", "TRUE")
