"""What every job returns."""

from __future__ import annotations

from typing import Any, Protocol


class Report(Protocol):
    """A frozen value with two renderings: `str()` for people, and JSON for programs and charts."""

    def to_json(self) -> dict[str, Any]: ...
