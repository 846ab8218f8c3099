import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from weightsmith.analysis.inspect import cache, inspection
from weightsmith.analysis.inspect.inspection import clear_cache, inspect_model
from weightsmith.loaders.opening import open_checkpoint
from weightsmith.tests.analysis.models import write_model
from weightsmith.tests.support import ROOT

CONFIG = {"num_hidden_layers": 1, "num_key_value_heads": 2, "head_dim": 4}
TENSORS = {"layers.0.mlp.weight": (4, 4), "head.weight": (2, 4)}


@pytest.fixture
def model(tmp_path):
    return write_model(tmp_path / "model", TENSORS, CONFIG)


def test_a_hit_opens_nothing_and_follows_the_context(model, monkeypatch):
    first = inspect_model(model)
    monkeypatch.delattr(inspection, "open_checkpoint")
    assert inspect_model(model, context=7) == replace(first, context=7, cached=True)
    assert inspect_model(model, context=7).to_json()["kv_cache"]["bytes_at_7_tokens"] == 7 * 32


@pytest.mark.parametrize("inner", ["", "model.safetensors"])
def test_a_change_of_the_same_size_within_a_second_is_seen(model, inner):
    inspect_model(model / inner)
    config = model / "config.json"
    before = config.stat().st_mtime_ns
    config.write_text(config.read_text().replace("4", "8"))
    os.utime(config, ns=(before, before + 10**6))
    report = inspect_model(model / inner)
    assert (report.cached, report.kv.nbytes(1)) == (False, 64)
    config.unlink()
    assert inspect_model(model / inner).kv is None


def test_a_change_to_any_of_our_code_is_seen(model, tmp_path):
    copy = tmp_path / "code/weightsmith"
    for path in ROOT.glob("*/__init__.py"):
        shutil.copytree(path.parent, copy / path.parent.name)
    shutil.copy(ROOT / "__init__.py", copy)
    script = f"import weightsmith; print(weightsmith.inspect_model({str(model)!r}).cached)"

    def is_cached():
        environment = {**os.environ, "PYTHONPATH": str(copy.parent)}
        output = subprocess.check_output([sys.executable, "-c", script], env=environment, cwd=model)
        return output.strip() == b"True"

    assert [is_cached(), is_cached()] == [False, True]
    for module in ("__init__.py", "core/dtypes.py", "loaders/containers/gguf/header.py"):
        with (copy / module).open("a", encoding="utf-8") as file:
            file.write("\n")
        assert [is_cached(), is_cached()] == [False, True], module


def test_a_view_is_cached_as_what_it_is(model):
    whole = open_checkpoint(model)
    for was_cached in (False, True):
        for source, params in ((model, 24), (whole, 24), (whole.without({"head.weight"}), 16)):
            report = inspect_model(source)
            assert (report.cached, report.total_params) == (was_cached, params)
    assert inspect_model(open_checkpoint(model)).cached
    assert inspect_model(replace(whole, config={})).kv is None


def test_without_the_cache_nothing_is_read_or_written(model, cache_home):
    inspect_model(model, cache=False)
    assert not list(cache_home.iterdir())
    inspect_model(model)
    assert not inspect_model(model, cache=False).cached
    assert (clear_cache(), clear_cache()) == (1, 0)
    assert not inspect_model(model).cached


@pytest.mark.parametrize(
    "damage", [lambda _: b"", lambda data: data[:-9], lambda data: data.replace(b": 24", b": 25")]
)
def test_a_damaged_entry_is_made_again(model, damage):
    first = inspect_model(model)
    (entry,) = cache.cache_folder().iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert inspect_model(model) == first
    assert inspect_model(model).cached


def test_a_cache_that_cannot_be_written_is_harmless(model, cache_home):
    (cache_home / "weightsmith").write_text("in the way")
    assert inspect_model(model) == inspect_model(model)
    assert clear_cache() == 0


def test_the_cache_does_not_grow_without_end(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "MAX_ENTRIES", 2)
    for name in "abc":
        inspect_model(write_model(tmp_path / name, TENSORS))
    assert clear_cache() == 2


@pytest.mark.parametrize(
    ("system", "base"), [("linux", ".cache"), ("darwin", "Library/Caches"), ("win32", "local")]
)
def test_each_system_has_its_own_folder(monkeypatch, system, base):
    monkeypatch.delenv("XDG_CACHE_HOME")
    monkeypatch.setenv("LOCALAPPDATA", str(Path.home() / "local"))
    monkeypatch.setattr(sys, "platform", system)
    assert cache.cache_folder() == Path.home() / base / "weightsmith" / "inspect"
