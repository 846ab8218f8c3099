import json
import re
import shutil

import pytest

from weightsmith.analysis.training.job import Choices
from weightsmith.analysis.training.planning import plan_training
from weightsmith.analysis.training.workload.profile import read_profile
from weightsmith.core.errors import ConfigError, PlanError, ProfileError
from weightsmith.tests.analysis.training.profiles import JOB, tinker_folder

BLOCKS = "profiled_data.csv"


@pytest.fixture
def folder(tmp_path):
    copy = tmp_path / "профиль [7b]"
    return shutil.copytree(tinker_folder(), copy, copy_function=shutil.copyfile)


def edit(path, change, encoding="utf-8"):
    path.write_bytes(change(path.read_text(encoding="utf-8")).encode(encoding))


def each_cell(change, separator):
    return lambda text: "\r\n".join(
        separator.join(map(change, line.split(","))) for line in text.splitlines()
    )


def grouped(cell):
    return f"{float(cell):,.3f}" if cell[:1].isdigit() else cell


def each_line(change):
    return lambda text: "\n".join(change(line) for line in text.splitlines() if line)


SAVED = {
    "mark": (str, "utf-8-sig"),
    "semicolons": (each_cell(str, ";"), "cp1252"),
    "german": (each_cell(lambda cell: cell.replace(".", ","), ";"), "utf-8-sig"),
    "tabs": (each_cell(lambda cell: cell.replace(".", ","), "\t"), "utf-8"),
    "stray tabs": (lambda text: text.replace("\n", "\t\n"), "utf-8"),
    "title in a code page": (lambda text: "Größen\n" + text, "cp1252"),
    "quoted commas": (each_cell(lambda cell: f'"{cell.replace(".", ",")}"', ","), "utf-8"),
    "thousands": (each_cell(lambda cell: f'"{grouped(cell)}"', ","), "utf-8"),
    "german thousands": (
        each_cell(lambda cell: grouped(cell).translate({44: ".", 46: ","}), ";"),
        "utf-8",
    ),
    "french thousands": (
        each_cell(lambda cell: grouped(cell).translate({44: "\u202f", 46: ","}), ";"),
        "utf-8",
    ),
    "no zeros": (each_cell(lambda cell: cell.removesuffix(".000").replace(".", ","), ";"), "utf-8"),
    "empty rows": (lambda text: ",,,\n\n" + text.replace("\n", ",,\n , ,\n"), "utf-8"),
    "separator line": (lambda text: "sep=|\r\n" + text.replace(",", "|"), "utf-8-sig"),
    "old mac": (lambda text: text.replace("\n", "\r"), "utf-8"),
}


@pytest.mark.parametrize("name", SAVED)
def test_as_spreadsheets_save_it(folder, name):
    clean = read_profile(folder)
    for path in folder.glob("*.csv"):
        edit(path, *SAVED[name])
    assert read_profile(folder) == clean


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.partition("\n")[2],
        lambda text: text + "\n" + text,
        lambda text: "Run 7; 910B\nnodes,2\n\n" + text,
        lambda text: "a,b,c,d,e,f,g,h,i,j\n" + text.partition("\n")[2],
        lambda text: "\n".join(sorted(text.splitlines())).strip(),
        each_line(lambda line: ",".join(line.split(",")[::-1])),
        each_line(lambda line: line + (",total" if line.startswith("config") else ",7")),
    ],
    ids=[
        "no header",
        "appended",
        "title",
        "other headings",
        "sorted",
        "columns moved",
        "column added",
    ],
)
def test_as_people_edit_it(folder, change):
    clean = read_profile(folder)
    edit(folder / BLOCKS, change)
    assert read_profile(folder) == clean


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace("1024", '"1,024"'),
        lambda text: text.replace(",", ";").replace("1024", "1.024"),
        lambda text: "Links of node 7\nmeasured,twice\n" + text,
    ],
    ids=["thousands", "german thousands", "title"],
)
def test_bandwidths_as_people_edit_them(folder, change):
    clean = read_profile(folder)
    edit(folder / "p2p_intra_node.csv", change)
    assert read_profile(folder) == clean


def without_column(index):
    return each_line(lambda line: ",".join(c for i, c in enumerate(line.split(",")) if i != index))


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        (
            BLOCKS,
            lambda text: re.sub(r".*tp2_sp1_ep1_mbs2.*final_norm.*", "", text),
            "'dense_7b_tp2_sp1_ep1_mbs2_algo0' has no row for final_norm",
        ),
        (BLOCKS, lambda text: re.sub(".*embedding.*", "", text), "has no row for embedding"),
        (BLOCKS, without_column(6), "has no column weights"),
        (
            BLOCKS,
            lambda text: without_column(6)(text).replace("\n", ",7\n").replace(",7", ",sum", 1),
            "has no column weights",
        ),
        (BLOCKS, without_column(0), "has no column config"),
        (BLOCKS, lambda text: text.replace(",272.000\n", "\n"), "3 has no value for bwd_reserved"),
        (BLOCKS, lambda text: text.replace("386.000", ""), "line 3 has no value for weights"),
        (BLOCKS, lambda text: text.replace("386.000", "#REF!"), "line 3 has '#REF!' for weights"),
        (BLOCKS, lambda text: text.replace("386.000", "nan"), "'nan' for weights"),
        (BLOCKS, lambda text: text.replace("386.000", "-386"), "-386 for weights"),
        (BLOCKS, lambda text: text.replace("14316.558", "14.316.558"), "for forward-compute"),
        (BLOCKS, lambda text: text.replace(".", ","), "separate the columns by semicolons"),
        (BLOCKS, lambda text: text.replace("_tp1_sp0_ep1_mbs1", ""), "Name it like"),
        (BLOCKS, lambda text: text.partition("\n")[0], "no rows below its header"),
        (BLOCKS, lambda _: "\n;;\n", "is empty"),
        (BLOCKS, lambda _: "PK\3\4\0", "Save it as CSV"),
        ("p2p_inter_node.csv", lambda text: text.partition("\n")[0], "row of bandwidths"),
        ("p2p_intra_node.csv", lambda text: text.replace(",19,19", ",19"), "bandwidth at 1024 MiB"),
        ("p2p_intra_node.csv", lambda text: text.replace("\n3,", "\n0,"), "above 0"),
    ],
)
def test_what_is_missing_or_wrong_is_named(folder, file, change, message):
    edit(folder / file, change)
    with pytest.raises(ProfileError, match=message) as caught:
        read_profile(folder)
    assert caught.value.path == folder / file


@pytest.mark.parametrize(
    ("change", "encoding"),
    [(str, "utf-16"), (each_cell(lambda cell: grouped(cell).replace(",", "\xa0"), ";"), "cp1252")],
)
def test_text_that_cannot_be_read_asks_for_utf8(folder, change, encoding):
    edit(folder / BLOCKS, change, encoding)
    with pytest.raises(ProfileError, match="Save it as CSV UTF-8"):
        read_profile(folder)


def test_missing_files(folder):
    (folder / "p2p_inter_node.csv").unlink()
    profile = read_profile(folder / BLOCKS)
    assert profile.inter_node == profile.intra_node
    assert "no p2p_inter_node.csv" in profile.notes[0]
    (folder / "p2p_intra_node.csv").unlink()
    with pytest.raises(ProfileError, match=r"p2p_intra_node\.csv: there is no such file"):
        read_profile(folder)


def test_a_configuration_that_ran_out_of_memory_is_left_out(folder):
    edit(folder / BLOCKS, lambda text: text.replace("25769.804,54116.588", "1E+09,1000000000.000"))
    profile = read_profile(folder)
    assert len(profile.blocks) == 6
    assert "dense_7b_tp1_sp0_ep1_mbs2_algo0" in profile.notes[0]


def test_two_more_columns_are_a_blocks_multipliers(folder):
    edit(folder / BLOCKS, lambda text: text.replace("108.800,272.000", "108.800,272.000,1,3"))
    choices = Choices(tp=1, pp=1, mbs=1, zero=0, recompute="none")
    layer = plan_training(profile=folder, choices=choices, **JOB).plan.stages[0].runs[1].terms
    assert (layer.master_mib, layer.optimizer_state_mib) == (386, 3 * 386)


def test_the_profiles_own_settings(folder):
    with pytest.raises(
        PlanError, match=r"how many layers the model has\. Give the layers argument"
    ):
        plan_training(profile=folder)
    assert "taken to be of 4,096 tokens" in str(plan_training(profile=folder, layers=4))
    edit(folder / BLOCKS, lambda text: text.replace("dense_7b", "chatglm3_6b"))
    assert read_profile(folder).precision == "fp16"
    info = {"seq_length": 8192, "fp16": False, "bf16": True, "num_layers": 28}
    (folder / "model_info_seq8192.json").write_text(json.dumps(info))
    job = plan_training(profile=folder).plan.job
    assert (job.seq_length, job.layers, job.precision) == (8192, 28, "bf16")
    with pytest.raises(PlanError, match="measured at 8,192 tokens, not 4,096"):
        plan_training(profile=folder, seq_length=4096)
    with pytest.raises(PlanError, match=r"no rows for tp8_mbs1\. .*tp4_sp1_ep1_mbs2"):
        plan_training(profile=folder, choices=Choices(tp=8, mbs=1))


def test_the_profiles_settings_are_read_by_type(folder):
    info = folder / "model_info.json"
    info.write_text(json.dumps({"seq_length": "8192", "num_layers": 28.0, "bf16": "false"}))
    profile = read_profile(folder)
    assert (profile.seq_length, profile.layers, profile.precision) == (8192, 28, "fp16")
    info.write_text(json.dumps({"seq_length": "long"}))
    with pytest.raises(ConfigError, match="seq_length must be a whole number"):
        read_profile(folder)
