import errno
from pathlib import Path

import pytest

from weightsmith.core import files
from weightsmith.core.errors import OutputError
from weightsmith.core.files import check_output, writing


@pytest.fixture(autouse=True)
def on_windows(monkeypatch):
    monkeypatch.setattr(files, "ON_WINDOWS", True)


@pytest.mark.parametrize(
    "name", ["12:30.png", "what?.png", 'model" out', "a|b/c.png", "NUL", "con.tar.gz", "COM1 .png"]
)
def test_a_name_that_windows_forbids_is_refused_before_the_work(tmp_path, name):
    with pytest.raises(OutputError, match="Windows allows no"):
        check_output(tmp_path / name, overwrite=True)


@pytest.mark.parametrize(
    ("name", "advice"), [("x" * 250, "260 characters"), ("x", "another place")]
)
def test_too_long_a_path_is_called_that(name, advice):
    with pytest.raises(OutputError, match=advice), writing(Path(name)):
        raise FileNotFoundError(errno.ENOENT, "The system cannot find the path specified", name)
