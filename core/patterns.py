"""Regular expressions that we did not write, matched against names within a time limit.

One such as `(.*)*z` runs for years and holds every thread of its process meanwhile, and others
take as long to compile. So they run in a process of their own, which ends itself in time.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

from .errors import ConfigError, WeightsmithError
from .text import printable, quoted

Form = Literal["start", "whole", "end", "glob"]
"""What must match: a name's start, all of it, or its last levels. A glob is a shell's wildcards."""

# For all the patterns of a list together. A long list and a large model get longer.
LEAST_SECONDS, MOST_SECONDS = 2.0, 10.0
SECONDS_PER_PATTERN, SECONDS_PER_NAME = 1e-3, 1e-4
_WORKER = Path(__file__).with_name("pattern_worker.py")


class Matches(NamedTuple):
    first: dict[str, str]
    """For each name that matched, the first pattern that it did."""
    unused: list[str]
    """The patterns that matched no name."""


def match_all(
    patterns: Iterable[str], names: Iterable[str], form: Form = "start", path: Path | None = None
) -> Matches:
    """Match as `re` does, or raise for a pattern that is invalid or slow. Errors name `path`."""
    patterns, names = list(dict.fromkeys(patterns)), list(names)
    if not patterns or not names:
        return Matches({}, patterns)
    allowance = SECONDS_PER_PATTERN * len(patterns) + SECONDS_PER_NAME * len(names)
    seconds = min(LEAST_SECONDS + allowance, MOST_SECONDS)
    answers = _ask([form, patterns, names, seconds])
    found = Matches({}, [])
    refusal = partial(ConfigError, path) if path else WeightsmithError
    for pattern, answer in zip(patterns, answers, strict=False):
        if isinstance(answer, str):
            problem = f"{quoted(pattern)} is not a regular expression ({printable(answer)})."
            raise refusal(problem, "Correct it.")
        if answer is None:
            found.unused.append(pattern)
        found.first.update((names[index], pattern) for index in answer or ())
    if len(answers) < len(patterns):
        raise refusal(
            f"matching stopped at the pattern {quoted(patterns[len(answers)])}, because it takes "
            f"too long: the limit is {seconds:.0f} seconds.",
            "Simplify it. A repeat inside a repeat, such as (.*)*, can take years.",
        )
    return found


def _ask(question: list[object]) -> list[list[int] | str | None]:
    import subprocess

    command = [sys.executable, "-I", "-S", str(_WORKER)]
    done = subprocess.run(command, input=json.dumps(question).encode(), capture_output=True)
    if done.returncode and b"Timeout" not in done.stderr:
        cause = printable(done.stderr.decode(errors="replace").strip().rpartition("\n")[2])
        raise WeightsmithError(
            f"Python stopped while it matched patterns ({cause or done.returncode}).",
            "Simplify them, or give exact names.",
        )
    return [json.loads(line) for line in done.stdout.split(b"\n")[:-1]]
