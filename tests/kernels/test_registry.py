import json

import pytest
import torch

from weightsmith.cli.main import main
from weightsmith.kernels.registry import Operation

CPU, CUDA = torch.device("cpu"), torch.device("cuda")


def test_a_back_end_that_is_missing_gives_way_and_says_so_once(caplog):
    operation = Operation("root", {"triton": "not_installed:f", "reference": "math:sqrt"})
    assert [operation.run(CUDA, "any", 9) for _ in range(2)] == [3, 3]
    assert ["not_installed" in record.message for record in caplog.records] == [True]
    assert "not_installed" in operation.why_not("triton", CUDA)


def test_a_back_end_that_fails_gives_way_for_that_scheme_only(caplog):
    operation = Operation("root", {"cpu": "math:sqrt", "reference": "cmath:sqrt"})
    assert [operation.run(CPU, "negative", -9) for _ in range(2)] == [3j, 3j]
    assert len(caplog.records) == 1
    assert operation.back_end_for(CPU, "positive") == "cpu"
    assert operation.back_end_for(CUDA, "positive") == "reference"


def test_running_out_of_memory_is_not_the_back_ends_fault():
    operation = Operation("fill", {"cpu": "torch:ones", "reference": "builtins:abs"})
    with pytest.raises(RuntimeError, match="memory"):
        operation.run(CPU, "any", 2**58)
    assert operation.back_end_for(CPU, "any") == "cpu"


def test_the_command_shows_the_registry(capsys):
    assert main(["kernels", "--device", "cpu", "--json"]) == 0
    kernels = json.loads(capsys.readouterr().out)["kernels"]
    assert {kernel["back_end"] for kernel in kernels} == {"cpu"}
    assert kernels[0]["passed_over"] == {"triton": "it needs a cuda device"}
