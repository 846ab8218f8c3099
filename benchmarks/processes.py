"""Run each side of a comparison in a process of its own, so that peak memory is its own."""

from __future__ import annotations

import json
import subprocess
import sys
from pathlib import Path


def peak_bytes() -> int:
    """Return this process's peak resident memory. Linux only."""
    status = Path("/proc/self/status").read_text()
    return 1024 * int(status.partition("VmHWM:")[2].split()[0])


def run_side(script: str, side: str, *arguments: str) -> dict[str, float]:
    """Run `script --side SIDE` and return the figures on the last line that it prints."""
    command = [sys.executable, script, *sys.argv[1:], "--side", side, *arguments]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return dict(json.loads(output.splitlines()[-1]))
