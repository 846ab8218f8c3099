"""Models for the inspection tests: the released ones without their data, and tiny ones."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
from safetensors.numpy import save_file

from weightsmith.tests.support import shared


def sparse_model(name, folder, *options):
    """Write a released model's true headers over zeros that take no disk."""
    script, source = shared("inspect/sparse_checkpoint.py"), shared(f"inspect/models/{name}")
    subprocess.run([sys.executable, script, source, folder, *options], check=True)
    return folder


def published(name):
    figures = json.loads(shared(f"inspect/models/{name}/expected.json").read_text())
    return {key: figures[key] for key in figures.keys() - {"model", "provenance", "notes"}}


def write_model(folder, tensors, config=None):
    """Write zeros. Each tensor is a shape, which means float16, or a NumPy dtype and a shape."""
    specs = {k: v if isinstance(v[0], str) else ("float16", v) for k, v in tensors.items()}
    folder.mkdir(exist_ok=True)
    arrays = {name: np.zeros(shape, dtype) for name, (dtype, shape) in specs.items()}
    save_file(arrays, folder / "model.safetensors")
    if config is not None:
        (folder / "config.json").write_text(json.dumps(config))
    return folder


def from_header(case, name, nbytes, folder):
    shutil.copyfile(shared(f"cases/models/{case}/header.bin"), folder / name)
    os.truncate(folder / name, nbytes)
    return folder / name


def sparse_wan(path):
    """Write Wan 14B's true header in FP8."""
    return from_header("fit_wan_video", path.name, 14_288_616_840, path.parent)
