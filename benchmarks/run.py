"""Run Weightsmith beside each of its peers, and print the ratio, its spread and the peak memory.

Peers and inputs are put into WORK, outside the checkout and the environment, and reused. It takes
about 30 minutes, 20 GB of memory and 40 GB of disk. Linux only. Each script beside this one also
runs by itself, with more options.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

HERE = Path(__file__).resolve().parent
OFFICIAL = "https://github.com/vivoCameraResearch/SDMatte"


def python(*arguments: str | Path, packages: Path | None = None) -> None:
    environment = os.environ | ({"PYTHONPATH": str(packages)} if packages else {})
    subprocess.run([sys.executable, *arguments], check=True, env=environment, cwd=HERE)


def made(path: Path, *command: str | Path) -> Path:
    """Return `path`, after running a Python command with it as the last argument if it is new."""
    if not path.exists():
        unfinished = path.with_name(f"unfinished-{path.name}")
        python(*command, unfinished)
        unfinished.rename(path)
    return path


def peer(work: Path, name: str) -> Path:
    """Install a peer without its dependencies, so that both sides run on the same torch."""
    install = "-m", "pip", "install", "--quiet", "--no-deps", "--requirement", f"peers/{name}.txt"
    return made(work / f"{name}-peers", *install, "--target")


def sdmatte(work: Path, data: Path) -> None:
    official = work / "SDMatte"
    if not official.exists():
        subprocess.run(["git", "clone", "--quiet", OFFICIAL, official], check=True)
    script, table = data / "sdmatte/synthetic_weights.py", data / "sdmatte/tensors.tsv"
    weights = made(work / "SDMatte.pth", script, table)
    python("sdmatte.py", weights, official, "--packages", peer(work, "sdmatte"))


def solver(work: Path, data: Path) -> None:
    packages = peer(work, "solver")
    python("solver.py", data / "images", "--megapixels", "1", packages=packages)
    once = "--rounds", "1", "--only", "fur"  # PyMatting takes far longer on the others
    python("solver.py", data / "images", "--megapixels", "12", *once, packages=packages)


def photos(work: Path, data: Path) -> None:
    packages, segmenter = peer(work, "solver"), work / "sam2.1-tiny.safetensors"
    if not segmenter.exists():
        python("-m", "weightsmith", "download", segmenter.name, "-o", work)
    sheets = "--segmenter", segmenter, "--sheets", work / "sheets"
    for options in sheets, ("--megapixels", "0.3"), ("--megapixels", "1"):
        python("photos.py", data / "photos", *options, packages=packages)


def dequantize(work: Path, data: Path) -> None:
    python("dequantize.py", packages=peer(work, "dequantize"))


def streaming(work: Path, data: Path) -> None:
    python("streaming.py", "--folder", work)


def inspect(work: Path, data: Path) -> None:
    script, table = data / "inspect/sparse_checkpoint.py", data / "inspect/models/deepseek-v3-fp8"
    python("inspect_speed.py", made(work / "DeepSeek-V3", script, table))


ROWS: dict[str, Callable[[Path, Path], None]] = {
    row.__name__: row for row in (sdmatte, solver, photos, dequantize, streaming, inspect)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", metavar="WORK", type=Path, help="a folder outside the checkout")
    parser.add_argument("--only", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument(
        "--data",
        type=Path,
        default=os.environ.get("WEIGHTSMITH_TEST_DATA", HERE.parents[1] / "shared"),
        help="the outside test data",
    )
    options = parser.parse_args()
    work, data = options.work.resolve(), options.data.resolve()
    if work.is_relative_to(HERE.parent):
        parser.error("WORK is inside the checkout")
    if not data.is_dir():
        parser.error(f"the outside test data is not at {data}; give --data")
    work.mkdir(parents=True, exist_ok=True)
    failed = []
    for name in options.only:
        print(f"\n== {name}", flush=True)
        try:
            ROWS[name](work, data)
        except subprocess.CalledProcessError:
            failed.append(name)
    if failed:
        sys.exit(f"These failed, as their output says: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
