from pathlib import Path

import pytest

from weightsmith.core.errors import ConfigError
from weightsmith.loaders.config import Config, with_setting


@pytest.mark.parametrize(
    ("kind", "written", "meant"),
    [
        *(("count", written, 2) for written in (2, 2.0, "2", " 2.0 ")),
        *(("number", written, 0.5) for written in (0.5, "0.5", "5e-1")),
        *(("flag", written, False) for written in (False, "false", "False", 0, "0")),
        *(("flag", written, True) for written in (True, "true", "TRUE", 1)),
        *((kind, None, None) for kind in ("count", "number", "flag", "text")),
    ],
)
def test_values_are_read_as_people_type_them(kind, written, meant):
    value = getattr(Config({"key": written}), kind)("other_spelling", "key")
    assert (value, type(value)) == (meant, type(meant))


@pytest.mark.parametrize(
    ("kind", "written"),
    [
        *(("count", written) for written in (2.5, -1, True, "two", [2], 10**400, "9" * 5000)),
        *(("number", written) for written in ("nan", float("inf"), True, 10**400)),
        *(("flag", written) for written in ("maybe", 2, [])),
        ("text", 2),
        ("group", [1]),
    ],
    ids=lambda value: str(value)[:12],
)
def test_any_other_value_is_an_error_that_names_the_file_and_the_key(kind, written):
    with pytest.raises(ConfigError, match=r"^my\.json: key must be"):
        getattr(Config({"key": written}, Path("my.json")), kind)("key")


@pytest.mark.parametrize("section", ["text_config", "llm_config", "language_config"])
@pytest.mark.parametrize("is_omni", [False, True])
def test_the_language_model_is_found_wherever_a_config_keeps_it(section, is_omni):
    towers = {section: {"hidden_size": 8}, "vision_config": {"hidden_size": 4}}
    values = {
        "hidden_size": 1,
        "vocab_size": 5,
        **({"thinker_config": towers} if is_omni else towers),
    }
    config = Config(values)
    assert [config.tower(tower).count("hidden_size") for tower in ("llm", "vit", "audio")] == [
        8,
        4,
        None,
    ]
    assert [config.tower(tower).count("vocab_size") for tower in ("llm", "vit")] == [5, None]
    changed = Config(with_setting(values, "llm", ("hidden_size",), 16))
    assert [each.tower("llm").count("hidden_size") for each in (changed, config)] == [16, 8]
