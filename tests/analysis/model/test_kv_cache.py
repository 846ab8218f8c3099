import pytest

from weightsmith.analysis.inspect.inspection import inspect_model
from weightsmith.tests.analysis.models import write_model

DECODER = {"num_hidden_layers": 1, "num_attention_heads": 8, "num_key_value_heads": 4}
DECODER |= {"hidden_size": 64}


def cache_of(folder, config):
    return inspect_model(write_model(folder, {"layers.0.mlp.weight": (2, 2)}, config)).kv


@pytest.mark.parametrize(("devices", "heads"), [(1, 4), (2, 2), (4, 1), (8, 1)])
def test_heads_are_split_between_devices_down_to_one(tmp_path, devices, heads):
    kv = cache_of(tmp_path, DECODER | {"head_dim": 6, "v_head_dim": 4})
    assert kv.nbytes(100, element_bytes=1, devices=devices) == 100 * heads * (6 + 4)


def test_a_latent_cache_is_whole_on_every_device(tmp_path):
    kv = cache_of(tmp_path, DECODER | {"kv_lora_rank": 512, "qk_rope_head_dim": 64})
    assert kv.nbytes(10, devices=8) == kv.nbytes(10) == 10 * 1152


@pytest.mark.parametrize(
    "config",
    [
        None,
        {"architectures": ["BertModel"], "num_hidden_layers": 1, "num_attention_heads": 8},
        DECODER | {"is_encoder_decoder": True},
        DECODER | {"layer_types": ["a_new_kind_of_attention"]},
    ],
)
def test_a_cache_that_cannot_be_told_is_not_guessed(tmp_path, config):
    assert cache_of(tmp_path, config) is None
