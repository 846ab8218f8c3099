"""Time `inspect` on a model, in fresh processes: without the cache, and from it.

python -P benchmarks/inspect_speed.py MODEL
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile

PROBE = """
import json, sys, time
from weightsmith.analysis.inspection import inspect_model
wall, cpu = time.perf_counter(), time.process_time()
report = inspect_model(sys.argv[1], cache=sys.argv[2] == "cached")
str(report)
print(json.dumps([time.perf_counter() - wall, time.process_time() - cpu, report.tensor_count]))
"""


def probe(model: str, mode: str, cache: str) -> list[float]:
    command = [sys.executable, "-c", PROBE, model, mode]
    environment = {**os.environ, "XDG_CACHE_HOME": cache}
    figures: list[float] = json.loads(subprocess.check_output(command, env=environment, cwd=cache))
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=os.path.abspath)
    parser.add_argument("--runs", type=int, default=7)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as cache:
        tensors = probe(arguments.model, "cached", cache)[2]
        print(f"{tensors:,} tensors; median of {arguments.runs} runs, without start-up")
        for mode in ("uncached", "cached"):
            runs = [probe(arguments.model, mode, cache) for _ in range(arguments.runs)]
            wall, cpu, _ = map(statistics.median, zip(*runs, strict=True))
            print(f"{mode:>9}: {wall:.3f} s ({cpu:.3f} s of CPU)")


if __name__ == "__main__":
    main()
