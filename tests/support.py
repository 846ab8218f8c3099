"""What tests need from outside the checkout."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

ROOT = Path(__file__).resolve().parents[1]
SHARED = Path(os.environ.get("WEIGHTSMITH_TEST_DATA", ROOT.parent / "shared"))


def unavailable(reason):
    """Skip the test, except in CI, where everything must be there."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def shared(relative):
    """Return a path in the outside test data."""
    path = SHARED / relative
    if not path.exists():
        unavailable(f"needs the outside test data: {relative} is not in {SHARED}")
    return path


def comfyui():
    """Return the ComfyUI source tree that the COMFYUI variable names."""
    folder = os.environ.get("COMFYUI")
    if not folder or not Path(folder, "main.py").exists():
        unavailable("needs ComfyUI: set COMFYUI to its folder")
    return Path(folder)


def synthetic_sdmatte(table, path):
    """Write the stand-in weights that the golden alphas were made with."""
    script = shared("sdmatte/synthetic_weights.py")
    subprocess.run([sys.executable, script, shared(f"sdmatte/{table}"), path], check=True)
    return path


def read_png(path):
    """Return an image's values in 0..1."""
    with Image.open(path) as image:
        values = np.array(image)
    return values / (255 if values.dtype == np.uint8 else 65535)
