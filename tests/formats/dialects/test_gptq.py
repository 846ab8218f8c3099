import pytest
import torch

from weightsmith.core.errors import SchemeError
from weightsmith.formats.dialects.detection import detect
from weightsmith.tests.formats.dialects.inputs import assert_decodes, checkpoint, module, packed

CONFIG = {"quant_method": "gptq", "bits": 4, "group_size": 16, "checkpoint_format": "gptq_v2"}


def layer(name="layer", shape=(5, 50), bits=4, word=torch.int32, shuffled=False, zero_error=0):
    """Return the tensors and the weight [N, K]."""
    rows, columns = shape
    g_idx = (torch.randperm(columns) if shuffled else torch.arange(columns)) // 16
    codes, scales = torch.randint(1 << bits, shape), torch.rand(rows, -(-columns // 16)).half()
    zeros = torch.randint(1, 1 << bits, scales.shape)
    tensors = module(
        name,
        qweight=packed(codes, bits, word).T,
        qzeros=packed(zeros.T - zero_error, bits, word),
        scales=scales.T,
        g_idx=g_idx.int(),
    )
    return tensors, (codes - zeros[:, g_idx]) * scales.float()[:, g_idx]


@pytest.mark.parametrize("word", [torch.int8, torch.int16, torch.int32])
@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize(("format", "zero_error"), [("gptq", 1), ("gptq_v2", 0)])
def test_words_of_any_width_on_a_ragged_layer(word, bits, format, zero_error):
    tensors, weight = layer(bits=bits, word=word, zero_error=zero_error)
    config = {**CONFIG, "bits": bits, "checkpoint_format": format}
    assert_decodes(checkpoint(tensors, config), weight)


def test_three_bits_in_activation_order():
    tensors, weight = layer(shape=(32, 96), bits=3, shuffled=True)
    assert_decodes(checkpoint(tensors, {**CONFIG, "bits": 3, "desc_act": True}), weight)


@pytest.mark.parametrize(
    ("name", "model_type", "is_transposed"),
    [
        ("model.embed_tokens", "llama", True),
        ("h.0.attn.c_proj", "gpt2", True),
        ("h.0.attn.c_proj", "gpt_bigcode", False),
    ],
)
def test_embeddings_and_conv1d_have_their_inputs_first(name, model_type, is_transposed):
    tensors, weight = layer(name, (32, 32))
    source = checkpoint(tensors, CONFIG, model_type=model_type)
    assert_decodes(source, weight.T if is_transposed else weight, f"{name}.weight")


def test_the_users_format_replaces_both_spellings():
    tensors, weight = layer()
    source = checkpoint(tensors, {**CONFIG, "format": "gptq", "checkpoint_format": "gptq"})
    assert_decodes(source, weight, config={"format": "gptq_v2"})


def test_true_zeros_under_the_first_label_are_refused():
    tensors, _ = layer(shape=(8, 16))
    tensors["layer.qzeros"] = packed(torch.full((1, 8), 8), 4, torch.int32)
    with pytest.raises(SchemeError, match="gptq_v2"):
        detect(checkpoint(tensors, {**CONFIG, "checkpoint_format": "gptq", "sym": True}))
