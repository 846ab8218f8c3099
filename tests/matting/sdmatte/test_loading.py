import gc
import json
import shutil

import numpy as np
import pytest
import torch
from transformers import CLIPTextModel

from weightsmith import (
    CheckpointError,
    WeightsMismatchError,
    load_sdmatte,
    matte,
    open_checkpoint,
    save_checkpoint,
)
from weightsmith.matting.sdmatte import text
from weightsmith.matting.sdmatte.config import SDMatteConfig
from weightsmith.tests.support import comfyui, read_png, shared, synthetic_sdmatte


def test_the_built_in_config_is_the_released_one():
    assert SDMatteConfig.from_folder(shared("sdmatte/configs/sdmatte")) == SDMatteConfig()


def test_full_size_weights_load_whole_and_give_the_official_alpha(tmp_path):
    path = synthetic_sdmatte("tensors.tsv", tmp_path / "SDMatte.safetensors")
    try:
        model = load_sdmatte(path, device="cpu")
    finally:
        path.unlink()  # 5 GB
    assert model.report.tensor_count == 1316
    cases = shared("sdmatte/golden/cases")
    prompt = {"box": (39, 12, 150, 90), "size": 256}
    alpha = matte(cases / "lemur.png", model=model, refine=False, **prompt).alpha
    np.testing.assert_allclose(alpha, read_png(cases / "full-size.expected.png"), atol=1e-3)


def test_either_naming_of_the_text_encoder_gives_the_same_states(tiny_weights, tiny_sdmatte):
    old = open_checkpoint(tiny_weights)
    new = old.renamed({name: name.replace(".text_model.", ".") for name in old})
    model = load_sdmatte(new, device="cpu")
    assert torch.equal(model.captions.encode(""), tiny_sdmatte.captions.encode(""))
    assert [r.count for r in (*model.report.renames, *tiny_sdmatte.report.renames)] == [372]


def test_a_lost_tensor_is_an_error(tiny_weights):
    whole = open_checkpoint(tiny_weights)
    lacking = whole.renamed({name: name for name in whole if "final_layer_norm" not in name})
    with pytest.raises(WeightsMismatchError, match=r"2 missing \(text_encoder\..*final_layer_norm"):
        load_sdmatte(lacking)


def test_the_text_encoder_runs_once_per_caption_and_is_freed(tiny_weights, monkeypatch):
    def encoders():
        gc.collect()
        return sum(type(value) is CLIPTextModel for value in gc.get_objects())

    runs, build, before = [], text.empty_text_encoder, encoders()
    monkeypatch.setattr(text, "empty_text_encoder", lambda config: runs.append(1) or build(config))
    model = load_sdmatte(tiny_weights, tokenizer=comfyui() / "comfy/sd1_tokenizer", device="cpu")
    for caption in ("", "a cat", "", "a cat"):
        matte(torch.rand(8, 8, 3), model=model, size=64, caption=caption)
    assert len(runs) == 2
    assert encoders() == before


def test_config_and_variant_go_by_the_name_of_the_file(tiny_weights, tmp_path):
    path = save_checkpoint(
        open_checkpoint(tiny_weights), tmp_path / "SDMatte_plus.safetensors"
    ).path
    with pytest.raises(WeightsMismatchError, match=r"misshapen.*the config argument"):
        load_sdmatte(path)
    config = tiny_weights.with_suffix("")
    assert load_sdmatte(path, config=config).variant == "SDMatte_plus"
    assert load_sdmatte(path, config=config, variant="SDMatte").variant == "SDMatte"


@pytest.mark.parametrize(
    "change",
    [
        {"act_fn": "relu"},
        {"layers_per_block": "two"},
        {"layers_per_block": 10_000},
        {"attention_head_dim": [7, 2, 3, 3]},
        {"norm_num_groups": 0},
    ],
)
def test_a_config_that_cannot_be_honoured(tiny_weights, tmp_path, change):
    unet = shutil.copytree(tiny_weights.with_suffix(""), tmp_path / "config") / "unet.json"
    unet.write_text(json.dumps(json.loads(unet.read_text()) | change))
    with pytest.raises(CheckpointError, match=r"unet\.json: (this is not a config|\w+ must be)"):
        load_sdmatte(tiny_weights, config=unet.parent)
