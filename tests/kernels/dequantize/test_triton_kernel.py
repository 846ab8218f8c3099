import os
import subprocess
import sys

import pytest
import torch

from weightsmith.tests.kernels.dequantize.samples import (
    CASES,
    DTYPES,
    assert_equals_reference,
    random_operands,
)
from weightsmith.tests.support import unavailable

POINTERS = {
    torch.uint8: "*u8",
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
for case in CASES:
    print(case, flush=True)
    assert_equals_reference(decode, case, range(6))
"""
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    subprocess.run([sys.executable, "-c", script], check=True, cwd=tmp_path, env=environment)


@pytest.mark.parametrize("architecture", [80, 90])
def test_compiles_ahead_of_time(kernel, architecture, tmp_path, monkeypatch):
    import triton
    from triton.backends.compiler import GPUTarget

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    compiled = set()
    for index, case in enumerate(CASES):
        out = torch.empty(0, dtype=DTYPES[index % 3])
        arguments, constants = kernel.kernel_arguments(random_operands(case, 0), out)
        variant = tuple(
            value for name, value in constants.items() if not name.startswith(("TILE", "BF"))
        )
        if variant in compiled:
            continue
        compiled.add(variant)
        signature = {
            name: POINTERS[value.dtype] if torch.is_tensor(value) else "i32"
            for name, value in arguments.items()
        } | {"multiplier": "fp32", **dict.fromkeys(constants, "constexpr")}
        source = triton.compiler.ASTSource(kernel.decode_kernel, signature, constants)
        binary = triton.compile(source, GPUTarget("cuda", architecture, 32), kernel.OPTIONS)
        assert binary.asm["cubin"]
        assert f"sm_{architecture}" in binary.asm["ptx"]
        assert "fma.rn" not in binary.asm["ptx"]


@pytest.mark.cuda
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")
@pytest.mark.parametrize("case", CASES)
def test_equals_the_reference_on_a_gpu(kernel, case):
    assert_equals_reference(kernel.decode, case, range(6), device="cuda")
