import errno
import os
import subprocess
import sys
from pathlib import Path

import pytest

from weightsmith.core import files, staging
from weightsmith.core.errors import OutputError
from weightsmith.core.files import check_output
from weightsmith.core.staging import Stage, staged_file


@pytest.fixture
def on_windows(monkeypatch):
    monkeypatch.setattr(files, "ON_WINDOWS", True)
    monkeypatch.setattr(staging, "RENAME_PAUSES_SECONDS", (0, 0, 0))


def deny(monkeypatch, method, times):
    """Fail a method of Path, as Windows does while another program has the file open."""
    denials, real = iter(range(times)), getattr(Path, method)

    def denied(source, target):
        if next(denials, None) is not None:
            raise PermissionError(errno.EACCES, "Access is denied", source, None, target)
        return real(source, target)

    monkeypatch.setattr(Path, method, denied)


@pytest.mark.parametrize("name", ["config.json", "icon.png", "COM10", "../a b [1]/猫.con"])
def test_other_names_are_written(tmp_path, name, on_windows):
    path = tmp_path / "folder" / name
    check_output(path, overwrite=False)
    with staged_file(path, overwrite=True) as file:
        file.write(b"new")
    assert path.read_bytes() == b"new"


def test_a_virus_scanner_is_waited_for(tmp_path, monkeypatch, on_windows):
    deny(monkeypatch, "replace", times=3)
    with staged_file(tmp_path / "out", overwrite=True) as file:
        file.write(b"new")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"new"]


@pytest.mark.parametrize("is_open_at_first", [True, False])
def test_a_file_in_use_stays_and_the_message_says_why(
    tmp_path, monkeypatch, on_windows, is_open_at_first
):
    (tmp_path / "out").write_bytes(b"old")
    work = []

    def write():
        with staged_file(tmp_path / "out", overwrite=True) as file:
            work.append(file.write(b"new"))
            deny(monkeypatch, "replace", times=4)

    deny(monkeypatch, "replace", times=4 * is_open_at_first)
    with pytest.raises(OutputError, match="has it open"):
        write()
    assert work == ([] if is_open_at_first else [3])
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


@pytest.mark.parametrize("has_links", [True, False])
def test_a_file_that_appears_meanwhile_is_spared(tmp_path, monkeypatch, has_links):
    def no_link(*paths):
        raise PermissionError(errno.EPERM, "exFAT has no hard links")

    if not has_links:
        monkeypatch.setattr(os, "link", no_link)
    with pytest.raises(OutputError, match="appeared"), staged_file(tmp_path / "a", overwrite=False):
        (tmp_path / "a").write_bytes(b"theirs")
    with staged_file(tmp_path / "b", overwrite=False) as file:
        file.write(b"ours")
    assert {p.name: p.read_bytes() for p in tmp_path.iterdir()} == {"a": b"theirs", "b": b"ours"}


def test_a_second_run_is_refused_and_one_beside_it_spares_it(tmp_path):
    with staged_file(tmp_path / "a", overwrite=True) as first:
        first.write(b"first")
        with (
            pytest.raises(OutputError, match="another run"),
            staged_file(tmp_path / "a", overwrite=True),
        ):
            pass
        with staged_file(tmp_path / "b", overwrite=True) as other:
            other.write(b"other")
    assert {p.name: p.read_bytes() for p in tmp_path.iterdir()} == {"a": b"first", "b": b"other"}


def killed_in(folder, statements):
    script = "import os, pathlib; from weightsmith.core.staging import Stage\n"
    script += "with Stage(pathlib.Path('out')).held({}) as stage: {}; os._exit(9)".format(
        *statements
    )
    assert subprocess.run([sys.executable, "-c", script], cwd=folder).returncode == 9


@pytest.mark.parametrize("later", ["out", "other"])
def test_a_later_run_removes_what_a_killed_one_left(tmp_path, later):
    killed_in(tmp_path, ("", "stage.new.write_bytes(b'half')"))
    assert len(list(tmp_path.iterdir())) == 1
    with staged_file(tmp_path / later, overwrite=False):
        pass
    assert [path.name for path in tmp_path.iterdir()] == [later]


def test_work_to_carry_on_outlives_a_run_for_another_output(tmp_path):
    killed_in(tmp_path, ("'job'", "stage.new.mkdir(); (stage.new / 'shard').touch()"))
    with staged_file(tmp_path / "other", overwrite=False):
        pass
    with Stage(tmp_path / "out").held("job") as stage:
        assert (stage.new / "shard").exists()


def test_a_job_that_finished_nothing_is_removed(tmp_path):
    killed_in(tmp_path, ("'job'", "stage.new.mkdir(); (stage.folder / 'half').touch()"))
    with staged_file(tmp_path / "other", overwrite=False):
        pass
    assert [path.name for path in tmp_path.iterdir()] == ["other"]


def test_a_folder_that_was_moved_aside_when_the_run_died_comes_back(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/model").write_bytes(b"old")
    killed_in(tmp_path, ("", "stage.target.rename(stage.folder / 'old')"))
    with Stage(tmp_path / "out").held():
        assert (tmp_path / "out/model").read_bytes() == b"old"
