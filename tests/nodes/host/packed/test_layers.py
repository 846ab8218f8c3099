"""Single layers of every format, beside torch's own on the weights that each writer decodes."""

import copy
from functools import partial
from unittest.mock import patch

import gguf
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file

from weightsmith import open_checkpoint
from weightsmith.convert.packed import Packable, packable
from weightsmith.tests.gguf_files import gguf_writer
from weightsmith.tests.nodes import synthetic
from weightsmith.tests.pretend_gpu import on_pretend_gpu
from weightsmith.tests.support import shared

assert_close = partial(torch.testing.assert_close, rtol=1e-4, atol=1e-4)


def loaded(make, tensor):
    """Return the layer that `make` builds of ComfyUI's classes, with a packed weight."""
    import comfy.ops

    from weightsmith.nodes.host.packed.loading import keeping_packed
    from weightsmith.nodes.host.packed.tensor import PackedTensor

    weight = PackedTensor.of(tensor.read_packed(band_values=1), torch.float32)
    with keeping_packed():
        network = torch.nn.Sequential(make(comfy.ops.disable_weight_init))
        network.load_state_dict({"0.weight": weight})
    assert network[0].weight.nbytes == weight.nbytes
    return network[0]


@on_pretend_gpu
def test_every_format_as_a_linear_layer_and_an_embedding(gpu):
    gpu.start_comfyui()
    checked = 0
    for file in sorted(shared("quant/golden").glob("*/expected.safetensors")):
        tensors = packable(open_checkpoint(file.parent), device="cpu").tensors
        packed = [n for n, t in tensors.items() if type(t) is Packable and len(t.info.shape) == 2]
        for name in packed[:1]:
            plain = load_file(file)[name].float()
            x, ids = torch.randn(2, 3, plain.shape[1]), torch.tensor([[len(plain) - 1, 0]])
            shape, checked = plain.shape, checked + 1
            linear = loaded(lambda ops, s=shape: ops.Linear(*s[::-1], False), tensors[name])
            table = loaded(lambda ops, s=shape: ops.Embedding(*s), tensors[name])
            assert_close(linear(x), F.linear(x, plain))
            assert_close(linear.to(gpu.device)(x.to(gpu.device)).cpu(), F.linear(x, plain))
            assert_close(table(ids.to(gpu.device)).cpu(), plain[ids])
            assert_close(table.weight[:2] + 1, plain[:2] + 1)  # as BERT reads its positions
    assert checked > 50


@on_pretend_gpu
def test_the_cpu_takes_a_gguf_in_bands(gpu, tmp_path):
    gpu.start_comfyui("--cpu")
    plain = synthetic.write_gguf(tmp_path / "a.gguf", "t5", {"w": torch.randn(200, 32)}, "")["w"]
    tensor = packable(open_checkpoint(tmp_path / "a.gguf")).tensors["w"]
    linear = loaded(lambda ops: ops.Linear(32, 200, False), tensor)
    assert [piece.shape[0] for piece in linear.weight.held.pieces] == [64, 64, 64, 8]
    for bias in (None, torch.nn.Parameter(torch.randn(200), requires_grad=False)):
        linear.bias = bias
        for x in (torch.randn(32), torch.randn(2, 70, 32)):
            assert_close(linear(x), F.linear(x, plain, bias))
    table, ids = loaded(lambda ops: ops.Embedding(200, 32), tensor), torch.tensor([[199, 0, 64]])
    assert_close(table(ids), plain[ids])
    with pytest.raises(IndexError):
        table(ids + 1)


@on_pretend_gpu
def test_a_convolution_also_under_dynamic_vram_and_in_training(gpu, tmp_path):
    gpu.start_comfyui()
    kind = gguf.GGMLQuantizationType.Q4_0
    blocks = gguf.quantize(torch.randn(4, 3, 2, 32).numpy(), kind)
    with gguf_writer(tmp_path / "a.gguf", "sd1") as writer:
        writer.add_tensor("kernel", blocks, raw_dtype=kind)
        writer.add_tensor("matrix", blocks.reshape(24, -1), raw_dtype=kind)
    tensors = packable(open_checkpoint(tmp_path / "a.gguf")).tensors
    plain, x = torch.from_numpy(gguf.dequantize(blocks, kind)), torch.randn(1, 3, 5, 32)
    convolution = loaded(lambda ops: ops.Conv2d(3, 4, (2, 32), bias=False), tensors["kernel"])
    assert_close(convolution(x.to(gpu.device)).cpu(), F.conv2d(x, plain))

    with patch("comfy.memory_management.aimdo_enabled", True):  # layers then load in their own way
        linear = loaded(lambda ops: ops.Linear(32, 24, False), tensors["matrix"])
        table = loaded(lambda ops: ops.Embedding(24, 32), tensors["matrix"])
    matrix = plain.view(24, 32)
    assert_close(linear(x), F.linear(x, matrix))
    assert copy.deepcopy(linear).to(gpu.device).weight.nbytes == blocks.nbytes
    assert_close(table(torch.tensor([5])), matrix[5:6])
    with torch.inference_mode(False), torch.enable_grad():
        x = torch.ones(32, requires_grad=True)
        linear(x).sum().backward()
    assert_close(x.grad, matrix.sum(0))
