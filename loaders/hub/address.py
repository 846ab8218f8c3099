"""`hf://OWNER/NAME[@REVISION][/FOLDER or /FILE]`. Telling one from a path imports no client."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

from ...core.errors import CheckpointError
from ...core.text import printable

_SCHEME = r"(?i:hf):/+"  # a Path keeps only one of the slashes
_ADDRESS = (
    rf"{_SCHEME}(?P<repository>\w[\w.-]*/\w[\w.-]*)"
    r"(?:@(?P<revision>refs/(?:pr|convert)/[^/]+|[^/]+))?"
    r"(?:/(?P<inner>.+))?"
)


class Address(NamedTuple):
    repository: str
    revision: str | None
    inner: str
    """A file or folder in the repository, or nothing for all of it."""

    @property
    def root(self) -> Path:
        return Path("hf:", self.repository + (f"@{self.revision}" if self.revision else ""))

    @property
    def path(self) -> Path:
        return self.root / self.inner


def is_hub_path(text: str) -> bool:
    """Tell whether `text` is meant as an address, well formed or not."""
    return re.match(_SCHEME, text) is not None


def parse_address(text: str) -> Address:
    match = re.fullmatch(_ADDRESS, text.rstrip("/"), re.ASCII)
    if not match or not text.isprintable() or (match["inner"] and not is_plain(match["inner"])):
        raise CheckpointError(
            printable(text),
            "this does not name a model on the hub.",
            "Write hf://OWNER/NAME, then @REVISION and /FOLDER or /FILE if you need them.",
        )
    return Address(match["repository"], match["revision"], match["inner"] or "")


def is_plain(name: str) -> bool:
    """Tell whether a name stays inside the folder that it is joined to, on any system."""
    has_dots = any(not part.strip(". ") for part in name.split("/"))
    return name.isprintable() and not has_dots and not re.search(r'[\\:*?"<>|]', name)
