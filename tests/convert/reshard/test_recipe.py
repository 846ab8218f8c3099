import pytest

from weightsmith.convert.reshard.recipe import parse_layout, read_layout
from weightsmith.core.errors import LayoutError
from weightsmith.core.layout import Layout

LAYOUT = Layout([1, 5], tp_size=2)
PARALLEL = "parallel_config: {tp_size: 2, llm_pp_layers: [[1, 5]]}"


@pytest.mark.parametrize(
    "text",
    [
        '{\n\t"tp_size": 2,\n\t"llm_pp_layers": [1, 5]\n}',
        "tp_size: '2'\nllm_pp_layers: '[[1,5]]'\npp_size: 2\ndp_size: 8",
        f"cfg:\n\t{PARALLEL}",
        f"subcommand: Qwen2VLConverter\nQwen2VLConverter:\n hf_to_mm:\n  cfg:\n   {PARALLEL}",
        "cfg.parallel_config.tp_size: 2\ncfg.parallel_config.llm_pp_layers: [[1, 5]]",
    ],
)
def test_every_way_of_writing_a_layout_reads_alike(text):
    recipe = parse_layout(text)
    assert (recipe.target, recipe.notes) == (LAYOUT, ())


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "gbk"])
def test_a_file_reads_however_windows_saved_it(encoding, tmp_path):
    (tmp_path / "a.yaml").write_bytes(f"# 并行配置\r\n{PARALLEL}\r\n".encode(encoding))
    assert read_layout(tmp_path / "a.yaml").target == LAYOUT


def test_a_file_says_which_way_it_converts():
    merging = parse_layout(f"{PARALLEL}\nsave_hf_dir:")
    assert (merging.target, merging.source_layout) == ("hf", LAYOUT)
    assert parse_layout("mm_dir: a\nhf_config: {hf_dir: b}").target == "dcp-megatron"
    assert parse_layout(" HF\n").target == "hf"


def test_a_format_is_not_passed_over_for_a_linked_layout():
    with pytest.raises(LayoutError, match="dcp has no parallel layout"):
        parse_layout("dcp", layout=LAYOUT.to_json())


def test_a_folder_is_also_looked_for_beside_the_file(tmp_path):
    (tmp_path / "second").mkdir()
    (tmp_path / "a.yaml").write_text(f"{PARALLEL}\nllm_hf_config: {{hf_dir: second}}\nlr: 3")
    recipe = read_layout(tmp_path / "a.yaml")
    assert recipe.folder("llm_hf_dir") == tmp_path / "second"
    assert recipe.notes == ("Settings that resharding does not use: lr.",)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# nothing", "sets none of"),
        ("[1, 5]", "not a group of settings"),
        ("tp_size: [2\n", "neither JSON nor YAML.*line 2"),
        ("tp_size: !!python/object/apply:len [[1]]", "neither JSON nor YAML"),
        ("llm_pp_layers: [6]\ntp-size: 2", "no setting 'tp-size'. Use tp_size"),
        ("llm_pp_layers: [6]\ntp: 2", "Use tp_size"),
        ("tp_size: 2\nllm_pp_layer: [6]", "Use llm_pp_layers"),
        ("tp_size: 2\npp_size: 4", "pp_size is 4, but llm_pp_layers makes it 1"),
        ("parallel_config: {tp_size: 2, save_vit_only: true}", "save_vit_only has no effect under"),
        (f"{PARALLEL}\ncommon_model_config: {{ep_size: 2}}", "Move it under parallel_config"),
        ("target_parallel_config: {ep_size: 2}\ntp_size: 2", "tp_size has no effect at the top"),
        ("tp_size: 2\nsave_vit_only: maybe", "must be true or false"),
        pytest.param("a: b\n" * 50_000, "too long", id="long"),
    ],
)
def test_a_mistake_is_named_with_its_file(text, message, tmp_path):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(LayoutError, match=f"a.yaml: .*{message}"):
        read_layout(tmp_path / "a.yaml")
