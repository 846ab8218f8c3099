import errno
from pathlib import Path

import pytest

from weightsmith.core import files
from weightsmith.core.errors import OutputError
from weightsmith.core.files import atomic_write, check_output, writing


@pytest.fixture(autouse=True)
def on_windows(monkeypatch):
    monkeypatch.setattr(files, "ON_WINDOWS", True)
    monkeypatch.setattr(files, "RENAME_PAUSES_SECONDS", (0, 0, 0))


def deny(monkeypatch, method, times):
    """Fail a method of Path, as Windows does while another program has the file open."""
    denials, real = iter(range(times)), getattr(Path, method)

    def denied(source, target):
        if next(denials, None) is not None:
            raise PermissionError(errno.EACCES, "Access is denied", source, None, target)
        return real(source, target)

    monkeypatch.setattr(Path, method, denied)


@pytest.mark.parametrize(
    "name", ["12:30.png", "what?.png", 'model" out', "a|b/c.png", "NUL", "con.tar.gz", "COM1 .png"]
)
def test_a_name_that_windows_forbids_is_refused_before_the_work(tmp_path, name):
    with pytest.raises(OutputError, match="Windows allows no"):
        check_output(tmp_path / name, overwrite=True)


@pytest.mark.parametrize("name", ["config.json", "icon.png", "COM10", "../a b [1]/猫.con"])
def test_other_names_are_written(tmp_path, name):
    path = tmp_path / "folder" / name
    check_output(path, overwrite=False)
    with atomic_write(path) as file:
        file.write(b"new")
    assert path.read_bytes() == b"new"


def test_a_virus_scanner_is_waited_for(tmp_path, monkeypatch):
    deny(monkeypatch, "replace", times=3)
    with atomic_write(tmp_path / "out") as file:
        file.write(b"new")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"new"]


@pytest.mark.parametrize(("method", "work_done"), [("rename", []), ("replace", [3])])
def test_a_file_in_use_stays_and_the_message_says_why(tmp_path, monkeypatch, method, work_done):
    (tmp_path / "out").write_bytes(b"old")
    deny(monkeypatch, method, times=4)
    work = []
    with pytest.raises(OutputError, match="has it open"), atomic_write(tmp_path / "out") as file:
        work.append(file.write(b"new"))
    assert work == work_done
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


@pytest.mark.parametrize(
    ("name", "advice"), [("x" * 250, "260 characters"), ("x", "another place")]
)
def test_too_long_a_path_is_called_that(name, advice):
    with pytest.raises(OutputError, match=advice), writing(Path(name)):
        raise FileNotFoundError(errno.ENOENT, "The system cannot find the path specified", name)
