import pytest

from weightsmith import LayoutError, dequantize, open_checkpoint, reshard
from weightsmith.core.errors import ConfigError
from weightsmith.formats.dialects.settings import read_override
from weightsmith.loaders.reading.typed_files import parse_json_or_yaml, read_typed
from weightsmith.tests.support import ROOT, shared


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_file_is_read_as_any_editor_saves_it(tmp_path, encoding):
    (tmp_path / "l.yaml").write_bytes("# Größe\r\ngroup:\r\n\ttp_size: 2\r\n".encode(encoding))
    assert parse_json_or_yaml(read_typed(tmp_path / "l.yaml")) == {"group": {"tp_size": 2}}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("tp_size: 2\ntp_size: 1", "'tp_size' is set twice"),
        ('{"parallel_config": {"tp_size": 2, "tp_size": 1}}', "'tp_size' is set twice"),
        ("tp_size: 2\nep_size: [1\nvit_tp_size: 1", "in line 3"),
        ("tp-size: 2", "no setting 'tp-size'. Use tp_size"),
        *(
            (f"tp_size: !!{tag} x", "neither JSON nor YAML")
            for tag in ("bool", "timestamp", "map", "x")
        ),
    ],
)
def test_a_mistake_in_a_layout_is_named(tmp_path, text, message):
    (tmp_path / "l.yaml").write_text(text)
    with pytest.raises(LayoutError, match=rf"l\.yaml: .*{message}"):
        reshard(ROOT, tmp_path / "out", tmp_path / "l.yaml")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"checkpoint-format": "gptq"}', "no setting 'checkpoint-format'. Use checkpoint_format"),
        ('{"quantisation_config": {"bits": 4}}', "Use quantization_config"),
        ('{"config_groups": {"a": {"weights": {"num_bit": 4}}}}', "Use num_bits"),
        ('{"bits": 4, "bits": 8}', "'bits' is set twice"),
        ('{\n"bits": 4\n"sym": true}', "line 3"),
        ("[4]", "not a group of settings"),
    ],
)
def test_a_mistake_in_an_override_is_named(tmp_path, text, message):
    (tmp_path / "c.json").write_text(text)
    model = open_checkpoint(shared("cases/faults/override-typo/g"))
    with pytest.raises(ConfigError, match=rf"c\.json: .*{message}") as caught:
        dequantize(model, config=tmp_path / "c.json")
    assert "ownload" not in str(caught.value)


def test_an_override_that_means_nothing_is_noted():
    model = open_checkpoint(shared("cases/faults/override-typo/g"))
    assert "does not use: groups" in dequantize(model, config={"groups": 2})[1].notes[0]


def test_every_real_config_passes_as_an_override():
    configs = sorted(shared("quant/golden").glob("*/config.json"))
    assert len(configs) > 10
    for config in configs:
        read_override(config)
