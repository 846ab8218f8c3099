"""Time the whole `inspect` command beside a Python process that only parses the same headers.

    python benchmarks/inspect_speed.py MODEL_FOLDER [--rounds N]

Before every run the model's files leave the page cache, and but for the last row so does the report
leave Weightsmith's own cache.
"""

from __future__ import annotations

import argparse
import os
import shutil
import sys
import tempfile
from pathlib import Path

from processes import Run, evict, keep_bytecode_in, print_runs, run_command

HEADERS = """
import json, os, sys
os.chdir(sys.argv[1])
for name in os.listdir():
    if name.endswith(".safetensors"):
        with open(name, "rb") as file:
            json.loads(file.read(int.from_bytes(file.read(8), "little")))
"""
INDEX = """
    elif name.endswith(".index.json"):
        with open(name, "rb") as file:
            json.load(file)
"""
PEER = "json on the headers"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("model", type=Path)
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    inspect = ("-m", "weightsmith", "inspect")
    sides = {
        PEER: ("-c", HEADERS),
        "json on the headers and the index": ("-c", HEADERS + INDEX),
        "inspect": inspect,
        "inspect again, from its cache": inspect,
    }
    runs: dict[str, list[Run]] = {name: [] for name in sides}
    with tempfile.TemporaryDirectory() as scratch:
        keep_bytecode_in(Path(scratch, "bytecode"))
        os.environ["XDG_CACHE_HOME"] = reports = str(Path(scratch, "cache"))
        run_command(sys.executable, *inspect, options.model)
        for _ in range(options.rounds):
            shutil.rmtree(reports)
            for name, arguments in sides.items():
                evict(options.model)
                runs[name].append(run_command(sys.executable, *arguments, options.model))
    print_runs(runs, PEER)


if __name__ == "__main__":
    main()
