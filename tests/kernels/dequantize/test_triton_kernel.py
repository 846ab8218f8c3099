import os
import subprocess
import sys

import pytest
import torch

from weightsmith.kernels.dequantize.packed import as_matrix
from weightsmith.tests.kernels.dequantize.samples import (
    CASES,
    DTYPES,
    assert_equals_reference,
    random_operands,
)
from weightsmith.tests.support import unavailable

SCALARS = {int: "i32", float: "fp32"}
POINTERS = {
    torch.uint8: "*u8",
    torch.int8: "*i8",
    torch.bfloat16: "*bf16",
    torch.int16: "*i16",
    torch.int32: "*i32",
    torch.float16: "*fp16",
    torch.float32: "*fp32",
}


@pytest.fixture
def kernel():
    if sys.platform != "linux":
        pytest.skip("Triton is for Linux")
    try:
        from weightsmith.kernels.dequantize import triton_kernel
    except ImportError:
        unavailable("needs Triton")
    return triton_kernel


def test_equals_the_reference_under_the_interpreter(kernel, tmp_path):
    # Triton chooses the interpreter when it is imported, so this needs a process of its own.
    script = """
from weightsmith.kernels.dequantize.triton_kernel import decode
from weightsmith.tests.kernels.dequantize.samples import CASES, assert_equals_reference
for index, case in enumerate(CASES):
    print(case, flush=True)
    assert_equals_reference(decode, case, range(index % 4, index % 4 + 3))
"""
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    subprocess.run([sys.executable, "-c", script], check=True, cwd=tmp_path, env=environment)


@pytest.mark.parametrize("architecture", [80, 90])
def test_compiles_ahead_of_time(kernel, architecture, tmp_path, monkeypatch):
    import triton
    from triton.backends.compiler import GPUTarget

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    # The cases that reach every branch. Each architecture compiles half of them.
    cases = ("Q4_K", "IQ1_M", "IQ3_XXS", "TQ1_0", "MXFP4", "Q5_0", "nested nf4", "block fp8")
    cases += ("transposed", "gptq3", "awq", "w6a8", "w4a16", "int5 words")
    for seed, case in enumerate(cases[architecture == 90 :: 2]):
        operands = random_operands(case, seed)
        out = torch.empty(operands.rows * operands.columns, dtype=DTYPES[seed % 3])
        function, _, arguments, constants = kernel.launch_for(operands, as_matrix(out, operands))
        signature = {
            name: POINTERS[value.dtype] if torch.is_tensor(value) else SCALARS[type(value)]
            for name, value in arguments.items()
        } | dict.fromkeys(constants, "constexpr")
        source = triton.compiler.ASTSource(function, signature, constants)
        binary = triton.compile(source, GPUTarget("cuda", architecture, 32), kernel.OPTIONS)
        assert binary.asm["cubin"]
        assert f"sm_{architecture}" in binary.asm["ptx"]
        assert "fma.rn" not in binary.asm["ptx"]


@pytest.mark.cuda
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")
@pytest.mark.parametrize("case", CASES)
def test_equals_the_reference_on_a_gpu(kernel, case):
    assert_equals_reference(kernel.decode, case, range(6), device="cuda")
