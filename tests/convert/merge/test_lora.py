"""Merged weights are held to PEFT's merge, and where that is wrong, to the adapter's own logits."""

import json

import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from torch import nn

from weightsmith import dequantize, open_checkpoint, quantize, save_folder
from weightsmith.cli.main import main
from weightsmith.convert.merge import tensors as lora_tensors
from weightsmith.convert.merge.lora import merge_lora
from weightsmith.core.errors import CheckpointError, WeightsMismatchError
from weightsmith.tests.tensors import assert_same

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

TOKENS = torch.arange(12)[None]
SIZES = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
TEXT = {**SIZES, "num_attention_heads": 2, "num_key_value_heads": 1, "vocab_size": 40}


def llama(**options):
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**TEXT | options))


def gpt2(**options):
    config = transformers.GPT2Config(n_embd=32, n_layer=1, n_head=2, vocab_size=40, **options)
    return transformers.GPT2LMHeadModel(config)


@pytest.fixture(autouse=True)
def seeded_and_in_several_blocks(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(lora_tensors, "BLOCK_VALUES", 600)


def trained(model, folder, embeddings=False, **options):
    """Save an adapter in which everything that can be trained has moved."""
    options = {"r": 4, "lora_alpha": 6, "target_modules": ["q_proj", "down_proj"], **options}
    adapted = peft.get_peft_model(model, peft.LoraConfig(**options)).eval()
    with torch.no_grad():
        for parameter in adapted.parameters():
            if parameter.requires_grad:
                parameter += 0.1 * torch.randn_like(parameter)
    adapted.save_pretrained(folder / "lora", save_embedding_layers=embeddings)
    return adapted


def saved_and_trained(model, folder, **options):
    model.save_pretrained(folder / "base")
    return trained(model, folder, **options)


def merged(folder):
    return merge_lora(open_checkpoint(folder / "base"), folder / "lora")


def assert_close(actual, expected):
    torch.testing.assert_close(dict(actual), dict(expected), rtol=1e-6, atol=1e-6)


def assert_same_logits(folder, adapted, **options):
    save_folder(merged(folder)[0], folder / "out")
    kind = type(adapted.get_base_model())
    model, loading = kind.from_pretrained(folder / "out", output_loading_info=True, **options)
    assert not loading["missing_keys"]
    with torch.no_grad():
        torch.testing.assert_close(model(TOKENS).logits, adapted(TOKENS).logits)
    return model


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    "options",
    [
        {"target_modules": "all-linear", "use_rslora": True},
        {"rank_pattern": {"q_proj": 2}, "alpha_pattern": {r"1\.mlp\..*": 20, "q_proj": 1}},
        {"target_modules": ["embed_tokens", "lm_head", "k_proj"], "embeddings": True},
        {"target_modules": ["embed_tokens", "q_proj", "up_proj"], "use_dora": True},
        {"modules_to_save": ["lm_head", "input_layernorm"]},
        {"bias": "all"},
        {"bias": "lora_only", "lora_bias": True},
        {"trainable_token_indices": [7, 3]},
        {"trainable_token_indices": {"embed_tokens": [1], "lm_head": [5, 2]}},
    ],
    ids=lambda options: "-".join(options),
)
def test_equals_pefts_merge(tmp_path, options):
    adapted = saved_and_trained(llama(attention_bias=True, mlp_bias=True), tmp_path, **options)
    assert_close(merged(tmp_path)[0], adapted.merge_and_unload().state_dict())


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_sixteen_bits_are_rounded_once_as_peft_does(tmp_path, dtype):
    adapted = saved_and_trained(llama().to(dtype), tmp_path, r=1, modules_to_save=["lm_head"])
    assert_same(merged(tmp_path)[0], adapted.merge_and_unload().state_dict())


@pytest.mark.parametrize("use_dora", [False, True])
@pytest.mark.parametrize("targets", [["attn.c_proj"], ["c_attn", "c_proj", "lm_head"]])
def test_transposed_layers(tmp_path, targets, use_dora):
    model = gpt2(tie_word_embeddings=False)
    adapted = saved_and_trained(model, tmp_path, target_modules=targets, use_dora=use_dora)
    assert_close(merged(tmp_path)[0], adapted.merge_and_unload().state_dict())


@pytest.mark.parametrize("use_dora", [False, True])
def test_convolutions_and_attention_in_a_bare_pickle(tmp_path, use_dora):
    layers = [nn.Conv1d(3, 5, 3), nn.Conv2d(4, 4, 1), nn.Conv2d(3, 6, (3, 2)), nn.Conv3d(2, 4, 2)]
    model = nn.Sequential(*layers, *([] if use_dora else [nn.MultiheadAttention(8, 2)]))
    torch.save(model.state_dict(), tmp_path / "base")
    adapted = trained(model, tmp_path, target_modules=r"\d", use_dora=use_dora)
    weights = tmp_path / "lora/adapter_model.safetensors"
    torch.save(load_file(weights), weights.with_suffix(".bin"))
    weights.unlink()
    assert_close(merged(tmp_path)[0], adapted.merge_and_unload().state_dict())


@pytest.mark.parametrize(
    ("options", "stays_tied"),
    [
        ({}, True),
        ({"trainable_token_indices": [3]}, True),
        ({"target_modules": ["lm_head"]}, False),
        ({"target_modules": ["embed_tokens"], "embeddings": True}, False),
        ({"target_modules": ["embed_tokens"], "ensure_weight_tying": True}, False),
        ({"modules_to_save": ["embed_tokens"]}, False),
        ({"modules_to_save": ["lm_head"], "embeddings": True}, False),
        ({"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True}, False),
    ],
)
def test_a_tied_model_computes_what_the_adapter_did(tmp_path, options, stays_tied):
    adapted = saved_and_trained(llama(tie_word_embeddings=True), tmp_path, **options)
    assert assert_same_logits(tmp_path, adapted).config.tie_word_embeddings == stays_tied


@pytest.mark.parametrize("target", ["wte", "lm_head"])
def test_a_base_that_was_saved_without_its_head(tmp_path, target):
    gpt2().transformer.save_pretrained(tmp_path / "base")
    model = transformers.GPT2LMHeadModel.from_pretrained(tmp_path / "base")
    assert_same_logits(tmp_path, trained(model, tmp_path, target_modules=[target]))


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("targets", [["q_proj"], ["embed_tokens", "lm_head"]])
def test_new_tokens_come_with_their_tokenizer(tmp_path, tied, targets):
    model = llama(tie_word_embeddings=tied)
    model.save_pretrained(tmp_path / "base")
    model.resize_token_embeddings(43, mean_resizing=False)
    adapted = trained(model, tmp_path, embeddings=True, target_modules=targets)
    for folder in ("base", "lora"):
        (tmp_path / folder / "tokenizer.json").write_text(folder)
    assert assert_same_logits(tmp_path, adapted).config.vocab_size == 43
    assert (tmp_path / "out/tokenizer.json").read_text() == "lora"
    assert not (tmp_path / "out/adapter_config.json").exists()


def test_a_new_head_is_added(tmp_path):
    llama().save_pretrained(tmp_path / "base")
    kind = transformers.LlamaForSequenceClassification
    model = kind.from_pretrained(tmp_path / "base", num_labels=3)
    adapted = trained(model, tmp_path, task_type="SEQ_CLS")
    assert merged(tmp_path)[1].added == ("score.weight",)
    assert_same_logits(tmp_path, adapted, num_labels=3)


def test_names_on_disk_may_be_another_versions(tmp_path):
    vision = transformers.CLIPVisionConfig(**SIZES, num_attention_heads=2, image_size=32)
    config = transformers.LlavaConfig(
        vision_config=vision, text_config=transformers.LlamaConfig(**TEXT), image_token_index=39
    )
    model = transformers.LlavaForConditionalGeneration(config)
    adapted = saved_and_trained(model, tmp_path, target_modules=["q_proj", "linear_1", "lm_head"])
    assert "language_model.model.norm.weight" in open_checkpoint(tmp_path / "base")
    loaded = assert_same_logits(tmp_path, adapted)
    assert_close(loaded.state_dict(), adapted.merge_and_unload().state_dict())


def test_a_quantized_base_is_decoded(tmp_path):
    llama().save_pretrained(tmp_path / "plain")
    save_folder(quantize(open_checkpoint(tmp_path / "plain"), "ct-int4")[0], tmp_path / "base")
    model = llama()
    model.load_state_dict(dict(dequantize(open_checkpoint(tmp_path / "base"))[0]))
    adapted = trained(model, tmp_path)
    result, _ = merged(tmp_path)
    assert_close(result, adapted.merge_and_unload().state_dict())
    assert "quantization_config" not in result.config


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_hidden_layers": 1}, "the base lacks model.layers.1.mlp.down_proj.weight"),
        ({"intermediate_size": 64}, r"is \[32, 64\], not \[32, 48\]"),
    ],
)
def test_another_base_is_refused(tmp_path, options, message):
    llama(**options).save_pretrained(tmp_path / "base")
    trained(llama(), tmp_path)
    with pytest.raises(WeightsMismatchError, match=message):
        merged(tmp_path)


def test_a_name_that_fits_two_towers_is_refused(tmp_path):
    trained(nn.ModuleDict({"q_proj": nn.Linear(4, 4)}), tmp_path)
    towers = {f"{t}_model.q_proj.weight": torch.ones(4, 4) for t in ("text", "vision")}
    save_file(towers, tmp_path / "base")
    with pytest.raises(WeightsMismatchError, match="unclear whether"):
        merged(tmp_path)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"init_lora_weights": "pissa_niter_4"}, "a base that 'pissa_niter_4' had changed"),
        ({"alora_invocation_tokens": [3]}, "activated LoRA"),
        ({"layer_replication": [[0, 2], [1, 2]]}, "repeats the base's layers"),
        ({"lora_alpha": 1e9}, "NaN or beyond float16"),
        ({"trainable_token_indices": [40]}, "trains token 40, and the base has 40"),
    ],
)
def test_refusals_leave_nothing(tmp_path, changes, message):
    saved_and_trained(llama().half(), tmp_path, trainable_token_indices=[1])
    edit(tmp_path / "lora/adapter_config.json", **changes)
    with pytest.raises(CheckpointError, match=message):
        save_folder(merged(tmp_path)[0], tmp_path / "out")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["base", "lora"]


def test_the_command(tmp_path, capsys):
    adapted = saved_and_trained(llama(), tmp_path)
    paths = [str(tmp_path / name) for name in ("base", "lora", "out.safetensors")]
    assert main(["merge-lora", *paths, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["merged"] == 4
    assert_close(load_file(paths[2]), adapted.merge_and_unload().state_dict())
    assert main(["merge-lora", *paths[:2], paths[1], "--force"]) == 1
    assert "also an input" in capsys.readouterr().err
