import shutil

import pytest

from weightsmith.tests.convert.reshard.models import rank_files, tensors_in
from weightsmith.tests.nodes.server import node
from weightsmith.tests.support import shared
from weightsmith.tests.tensors import assert_same


@pytest.fixture(scope="module")
def model(server):
    folder = server.folder / "models/training/tiny-vl"
    source = shared("inspect/reshard/tiny-qwen2.5-vl/hf")
    return shutil.copytree(source, folder, copy_function=shutil.copyfile)


def resharding(file="training/tiny-vl", **inputs):
    return {
        "1": node("WeightsmithOpenCheckpoint", file=file),
        "2": node("WeightsmithReshard", checkpoint=["1", 0], **inputs),
    }


def written(server, workflow):
    output = server.run(workflow)["2"]
    assert all(server.saved(record).is_file() for record in output["files"])
    return server.folder / output["report"][0]["output"]


def test_rank_files_are_written_listed_and_merged_again(server, model):
    cut = written(server, resharding(settings="tp_size: 2\nllm_pp_layers: [1, 5]"))
    assert cut == server.folder / "output/resharded/model_00001_"
    assert len(rank_files(cut)) == 4
    shutil.copytree(cut, server.folder / "models/training/cut")
    info = server.get("/object_info/WeightsmithOpenCheckpoint")["WeightsmithOpenCheckpoint"]
    assert "training/cut" in info["input"]["required"]["file"][1]["options"]
    back = written(server, resharding("training/cut", settings="hf"))
    assert back.name == "model_00002_"
    assert_same(tensors_in(back), tensors_in(model))


def test_a_changed_layout_file_is_read_again(server, model):
    for text, ranks in (("tp_size: 2", 2), ("llm_pp_layers: [2, 2, 2]", 3)):
        (server.folder / "input/布局.yaml").write_text(text)
        workflow = resharding(settings="布局.yaml", filename_prefix="from file")
        assert len(rank_files(written(server, workflow))) == ranks


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"settings": "tp_size: 4"}, "The nearest that works has tp_size: 2"),
        ({"settings": "../outside.yaml"}, "not in ComfyUI's model or input folders"),
        ({"settings": "tp_size: 1\nllm_hf_dir: '{model}'"}, "not in ComfyUI's model or input"),
    ],
)
def test_refusals(inputs, message, server, model):
    (server.folder / "outside.yaml").write_text("tp_size: 2")
    inputs = {key: text.format(model=model) for key, text in inputs.items()}
    assert message in server.failure(resharding(**inputs))


def test_nothing_is_read_or_written_outside(server, model):
    assert "not in ComfyUI's model" in server.failure(resharding(f"input/{model}"))
    assert "not a name inside" in server.failure(resharding(filename_prefix="../escaped"))


def test_the_planned_layout_plugs_in_and_the_settings_add_options(server, model):
    workflow = resharding(layout=["3", 2], settings="save_vit_only: true")
    workflow["3"] = node(
        "WeightsmithPlanTraining", checkpoint=["1", 0], devices=4, tp=2, pp=2, vpp=1
    )
    files = rank_files(written(server, workflow))
    assert list(files) == ["mp_rank_00_000", "mp_rank_00_001", "mp_rank_01_000", "mp_rank_01_001"]
    names = {name.split(".")[0] for file in files.values() for name in file["model"]}
    assert names == {"image_encoder"}


@pytest.mark.parametrize("settings", ["tp_size: 2", "dcp", "hf"])
def test_a_deleted_output_is_written_again_and_can_be_opened(server, model, settings):
    workflow = resharding(settings=settings, filename_prefix=f"gone/{settings[:2]}")
    first = written(server, workflow)
    assert written(server, workflow) == first
    shutil.rmtree(first)
    name = written(server, workflow).relative_to(server.folder).as_posix()
    info = server.get("/object_info/WeightsmithOpenCheckpoint")["WeightsmithOpenCheckpoint"]
    listed = info["input"]["required"]["file"][1]["options"]
    assert name in listed
    assert not [each for each in listed if each.startswith(f"{name}/release")]
    back = written(server, resharding(name, settings="hf", filename_prefix="back"))
    assert_same(tensors_in(back), tensors_in(model))
