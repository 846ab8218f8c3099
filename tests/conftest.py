import shutil

import pytest

from weightsmith.tests.support import shared, synthetic_sdmatte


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
