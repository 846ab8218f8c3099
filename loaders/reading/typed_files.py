"""Settings that the user typed. A mistake in them is named, with its line where it has one."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterable, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from ...core.errors import WeightsmithError
from ...core.text import printable, quoted
from ...core.values import within_reach
from .json_files import read_json_bytes
from .source import reading

MAX_YAML_CHARACTERS = 200_000  # PyYAML reads that in a second; a commented layout has 3,000


class TypingError(WeightsmithError):
    """Has no path: whoever read the text knows where it came from."""

    def __init__(self, problem: str, advice: str = "Correct it.") -> None:
        super().__init__(problem, advice)


def read_typed(path: Path) -> str:
    with reading(path):
        data = read_json_bytes(path)
    return data.decode(json.detect_encoding(data), errors="replace")


def parse_json(text: str) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise TypingError(f"this is not JSON ({error}).") from error


def parse_json_or_yaml(text: str) -> Any:
    import yaml

    def checked_group(loader: Any, node: Any) -> Any:
        _without_repeats([(key.value, None) for key, _ in node.value if key.id == "scalar"])
        return loader.construct_yaml_map(node)

    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError):
        if len(text) > MAX_YAML_CHARACTERS:
            raise TypingError("this is too long to be settings.", "Check the path.") from None
    loader: Any = type("Loader", (yaml.SafeLoader,), {})
    loader.add_constructor("tag:yaml.org,2002:map", checked_group)
    loader.add_constructor(
        "tag:yaml.org,2002:int", lambda loader, node: within_reach(loader.construct_yaml_int(node))
    )
    try:
        return yaml.load(text.expandtabs(2), loader)
    # A tag such as !!bool hands its value to Python unchecked.
    except (
        yaml.YAMLError,
        ValueError,
        ArithmeticError,
        LookupError,
        AttributeError,
        TypeError,
        RecursionError,
    ) as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", error)
        where = f" in line {mark.line + 1}" if mark else ""
        raise TypingError(
            f"this is neither JSON nor YAML ({printable(str(problem))}{where})."
        ) from error


def unknown_keys(
    keys: Collection[str], known: Collection[str], mistaken: Mapping[str, str] | None = None
) -> list[str]:
    """Return the keys that mean nothing here, but refuse one that was meant to set something."""
    unknown = [key for key in keys if key not in known]
    for key in unknown:
        plain = key[:100].strip().lower().replace("-", "_")
        close = get_close_matches(plain, known, 1, 0.85)
        meant = (mistaken or {}).get(plain) or next(iter(close), None)
        if meant and meant not in keys:
            raise TypingError(f"there is no setting {quoted(key)}.", f"Use {meant}.")
    return unknown


def _without_repeats(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    group: dict[str, Any] = {}
    for key, value in pairs:
        if key in group:
            raise TypingError(f"{quoted(key)} is set twice.", "Keep one.")
        group[key] = value
    return group
