import json
import subprocess
import sys

import pytest

from weightsmith.cli.main import main
from weightsmith.tests.analysis.models import published, sparse_model
from weightsmith.tests.hub_server import serve_hub


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def model(tmp_path):
    return str(sparse_model("gpt-oss-20b-mxfp4", tmp_path / "model"))


def test_options_for_the_context_and_the_cache(model, capsys):
    def inspect(*arguments):
        assert main(["inspect", *arguments, "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    cache = inspect(model, "--context", "100")["kv_cache"]
    per_token = published("gpt-oss-20b-mxfp4")["kv_cache"]["bytes_per_token"]
    assert cache["bytes_at_100_tokens"] == 100 * per_token
    assert inspect(model)["cached"]
    assert not inspect(model, "--no-cache")["cached"]
    assert not inspect(model, "--clear-cache")["cached"]
    assert inspect("--clear-cache") == {"removed_reports": 1}


def test_a_model_on_the_hub(model, capsys):
    with serve_hub(model):
        assert main(["inspect", "hf://owner/name", "--json"]) == 0
    found, expected = json.loads(capsys.readouterr().out), published("gpt-oss-20b-mxfp4")
    assert {key: found[key] for key in expected} == expected
    assert found["path"] == "hf://owner/name"


def test_prints_text_without_importing_torch(model, tmp_path):
    code = (
        "import sys; from weightsmith.cli.main import main; main(sys.argv[1:]); "
        "assert not {'torch', 'transformers'} & sys.modules.keys()"
    )
    command = [sys.executable, "-c", code, "inspect", model]
    text = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert "20.9B" in text
    assert "12 with a window of 128" in text


@pytest.mark.parametrize("name", ["absent", "x" * 5000])
def test_a_missing_path_is_one_line(tmp_path, capsys, name):
    assert main(["inspect", str(tmp_path / name)]) == 1
    assert capsys.readouterr().err.count("\n") == 1


def test_no_path_is_a_usage_error():
    with pytest.raises(SystemExit, match="2"):
        main(["inspect"])
