from functools import cache

import pytest

from weightsmith.tests.convert.reshard.models import build
from weightsmith.tests.support import shared


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    """Return the folder of a tiny model by its name."""

    @cache
    def save(name):
        folder = tmp_path_factory.mktemp("models") / name
        build(name).save_pretrained(folder, max_shard_size="60KB")
        return folder

    return save


@pytest.fixture
def tiny_vl():
    return shared("inspect/reshard/tiny-qwen2.5-vl/hf")
