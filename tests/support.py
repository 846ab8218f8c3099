"""What tests need from outside the checkout."""

import os
from pathlib import Path

import pytest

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
