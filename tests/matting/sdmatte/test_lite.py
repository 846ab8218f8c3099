import json
import shutil

import numpy as np
import pytest

from weightsmith import CheckpointError, WeightsMismatchError, load_sdmatte, matte, open_checkpoint
from weightsmith.matting.sdmatte.config import SDMatteConfig
from weightsmith.matting.sdmatte.lite import PUBLISHED, lite_config
from weightsmith.matting.sdmatte.loading import empty_sdmatte
from weightsmith.tests.support import read_png, shared, synthetic_sdmatte


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    """Its name suggests another variant, and no config lies beside it."""
    path = tmp_path_factory.mktemp("lite") / "SDMatte_plus.safetensors"
    return synthetic_sdmatte("golden/lite-tiny-tensors.tsv", path)


@pytest.mark.parametrize(("name", "config"), [("lite-box", None), ("lite-mask", "lite-tiny")])
def test_gives_the_official_alpha(weights, name, config):
    cases = shared("sdmatte/golden/cases")
    case = json.loads((cases / "cases.json").read_text())[name]
    folder = config and shared(f"sdmatte/configs/{config}")
    model = load_sdmatte(weights, config=folder, device="cpu")
    assert model.variant == "LiteSDMatte"
    seen = []
    cutout = matte(
        cases / case["image"],
        model=model,
        box=case.get("box"),
        mask=cases / case["mask"] if "mask" in case else None,
        size=case["size"],
        transparent=case.get("transparent", False),
        refine=False,
        progress=seen.append,
    )
    np.testing.assert_allclose(cutout.alpha, read_png(cases / f"{name}.expected.png"), atol=1e-3)
    assert seen[-1] == 1


def test_the_full_size_is_read_from_shapes_under_any_prefix():
    table = shared("sdmatte/lite-tensors.tsv").read_text().splitlines()[1:]
    shapes = {name: tuple(map(int, shape.split("x"))) for name, shape, _ in map(str.split, table)}
    config = lite_config({f"module.{name}": shape for name, shape in shapes.items()})
    assert config is not PUBLISHED
    assert config == PUBLISHED == SDMatteConfig.from_folder(shared("sdmatte/configs/lite-inferred"))
    built = {name: value.shape for name, value in empty_sdmatte(config).state_dict().items()}
    assert sorted(built.values()) == sorted(shapes.values())


@pytest.mark.parametrize("lost", ["aux_conv_in.bias", "decoder.layers.18.bias"])
def test_a_lost_tensor_is_named(weights, lost):
    whole = open_checkpoint(weights)
    with pytest.raises(WeightsMismatchError, match=rf"1 missing \(\w+\.{lost}"):
        load_sdmatte(whole.without({name for name in whole if name.endswith(lost)}))


@pytest.mark.parametrize("change", [{"scaling_factor": 0.5}, {"num_decoder_blocks": [3, 3]}])
def test_a_config_that_cannot_be_honoured(weights, tmp_path, change):
    for file in shared("sdmatte/configs/lite-tiny").iterdir():
        shutil.copyfile(file, tmp_path / file.name)
    vae = tmp_path / "vae.json"
    vae.write_text(json.dumps(json.loads(vae.read_text()) | change))
    with pytest.raises(CheckpointError, match=r"vae\.json: this is not a config"):
        load_sdmatte(weights, config=tmp_path)
