import shutil
from pathlib import Path

import pytest

from weightsmith.tests.support import shared, synthetic_sdmatte, unavailable


@pytest.fixture(scope="session", autouse=True)
def _no_downloaded_models(tmp_path_factory):
    """Keep every test, and what it starts, away from the user's own folder of models."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WEIGHTSMITH_MODELS", str(tmp_path_factory.mktemp("no_models")))
        yield


@pytest.fixture(scope="session")
def segmenter_weights():
    """The released SAM 2.1 tiny (156 MB), as a path in Hugging Face's cache."""
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download("facebook/sam2.1-hiera-tiny", "model.safetensors"))
    except Exception as error:
        unavailable(f"needs facebook/sam2.1-hiera-tiny from Hugging Face: {error}")


@pytest.fixture(scope="session")
def segmenter(segmenter_weights):
    from weightsmith import load_segmenter

    return load_segmenter(segmenter_weights, device="cpu")


@pytest.fixture(scope="session")
def tiny_weights(tmp_path_factory):
    """A small SDMatte as a training pickle, with its configs beside it."""
    folder = tmp_path_factory.mktemp("SDMatte")
    (folder / "tiny").mkdir()
    for config in shared("sdmatte/configs/tiny").iterdir():
        shutil.copyfile(config, folder / "tiny" / config.name)
    return synthetic_sdmatte("golden/tiny-tensors.tsv", folder / "tiny.pth")


@pytest.fixture(scope="session")
def tiny_sdmatte(tiny_weights):
    from weightsmith import load_sdmatte

    return load_sdmatte(tiny_weights, device="cpu")
