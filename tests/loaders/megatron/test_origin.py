"""A manifest may be typed by the user, to give the layout of a LoRA's rank files."""

import pytest

from weightsmith.core.errors import ConfigError
from weightsmith.core.layout import Layout
from weightsmith.loaders.megatron.origin import Origin


def test_a_typed_manifest_is_read_as_it_was_meant(tmp_path):
    path = tmp_path / "weightsmith_layout.json"
    path.write_text('{"llm_pp_layers": [1, 3], "enable_canonical_hf_struct": "false"}')
    assert Origin.read(path) == Origin(Layout(llm_pp_layers=((1, 3),)), unfused=False)


def test_a_switch_of_the_wrong_type_is_named(tmp_path):
    path = tmp_path / "weightsmith_layout.json"
    path.write_text('{"enable_canonical_hf_struct": "maybe"}')
    with pytest.raises(ConfigError, match="enable_canonical_hf_struct must be true or false"):
        Origin.read(path)
