"""The process in which `patterns.py` matches. It imports only the standard library.

It reads [form, patterns, names, seconds] as JSON, and writes a line of JSON for each pattern: the
names that it is the first to match, as indices; null if it matches none; or why it is invalid.
"""

from __future__ import annotations

import faulthandler
import fnmatch
import json
import re
import sys
from collections.abc import Iterator
from functools import cache

_FORMS = {"start": "{}", "whole": "{}", "end": r"(.*\.)?({})$"}
_WITHOUT_CHOICES = re.compile(r"(?:[\w.^$*+?-]|\\[.dw-])*")  # no group, set or alternative


def answers(form: str, patterns: list[str], names: list[str]) -> Iterator[list[int] | str | None]:
    @cache
    def holding(word: str) -> set[int]:
        return {index for index, name in enumerate(names) if word in name}

    taken: set[int] = set()
    for pattern in patterns:
        text = fnmatch.translate(pattern) if form == "glob" else _FORMS[form].format(pattern)
        try:
            compiled = re.compile(text)
        except (re.error, RecursionError, OverflowError, ValueError) as error:
            yield str(error)
            return
        match = compiled.fullmatch if form == "whole" else compiled.match
        # Thousands of patterns that each spell out one layer must not each try every name.
        candidates = set.intersection(*sorted(map(holding, _required_words(pattern)), key=len))
        new = [index for index in candidates - taken if match(names[index])]
        taken.update(new)
        yield new if new or any(match(names[index]) for index in candidates) else None


def _required_words(pattern: str) -> list[str]:
    """Return text that every match holds."""
    is_simple = _WITHOUT_CHOICES.fullmatch(pattern)
    words = re.findall(r"\w+", re.sub(r"\\.|\w[*?]", ".", pattern)) if is_simple else []
    return words or [""]


if __name__ == "__main__":
    *question, seconds = json.load(sys.stdin)
    faulthandler.dump_traceback_later(seconds, exit=True)  # the one timer that a match cannot block
    for answer in answers(*question):
        sys.stdout.write(json.dumps(answer) + "\n")
        sys.stdout.flush()
