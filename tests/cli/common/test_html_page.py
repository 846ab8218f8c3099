import json
import re

import pytest

from weightsmith.cli.main import main
from weightsmith.tests.analysis.models import write_model

COMMANDS = {"inspect": [], "fit": ["--vram", "1G", "--ram", "1G"]}


@pytest.fixture
def model(tmp_path):
    return write_model(tmp_path / "model", {"a.weight": (4, 4)}, {"model_type": "mine"})


def run(command, model, *options):
    return main([command, str(model), "--no-cache", *COMMANDS[command], *map(str, options)])


@pytest.mark.parametrize("command", COMMANDS)
def test_the_page_holds_the_json_and_is_replaced_only_by_force(command, model, tmp_path, capsys):
    page = tmp_path / "новая папка" / "a page.html"
    assert run(command, model, "--html", page, "--json") == 0
    embedded = re.search('id="report">(.*?)</script>', page.read_text(encoding="utf-8"))[1]
    assert json.loads(embedded) == json.loads(capsys.readouterr().out)

    page.write_text("mine")
    assert run(command, model, "--html", page) == 1
    assert "--force" in capsys.readouterr().err
    assert run(command, tmp_path / "absent", "--html", page, "--force") == 1
    assert page.read_text() == "mine"
    assert run(command, model, "--html", page, "--force") == 0
    assert page.read_bytes().startswith(b"<!doctype html>")
    assert list(page.parent.iterdir()) == [page]


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
def test_a_file_of_the_model_is_never_replaced(model, name, capsys):
    before = (model / name).read_bytes()
    assert run("inspect", model, "--html", model / name, "--force") == 1
    assert ".html" in capsys.readouterr().err
    assert (model / name).read_bytes() == before


def test_clearing_the_cache_gives_no_page(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with pytest.raises(SystemExit, match="2"):
        main(["inspect", "--clear-cache", "--html", str(tmp_path / "a.html")])
    assert not (tmp_path / "a.html").exists()
