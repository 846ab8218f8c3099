from datetime import date

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import CLIPTextConfig, CLIPTextModel

from weightsmith.tests.nodes.server import example, node
from weightsmith.tests.tensors import assert_same, state_dict


def put(server, relative, tensors):
    path = server.folder / relative
    path.parent.mkdir(parents=True, exist_ok=True)
    save_file(tensors, path)


def copying(file, prefix="copy"):
    return {
        "1": node("WeightsmithOpenCheckpoint", file=file),
        "2": node("WeightsmithSaveCheckpoint", checkpoint=["1", 0], filename_prefix=prefix),
    }


def test_sdmatte_is_saved_under_the_installed_names(server, install, tiny_weights):
    install("models/SDMatte/SDMatte.pth")
    workflow = example("convert_checkpoint")
    workflow["2"] = node("WeightsmithAdaptKeys", checkpoint=["1", 0])
    workflow["3"]["inputs"]["checkpoint"] = ["2", 0]
    outputs = server.run(workflow)
    assert "trainer" in outputs["1"]["text"][0]
    assert outputs["2"]["report"][0]["tensors"] == 1316
    with torch.device("meta"):
        has_level = hasattr(CLIPTextModel(CLIPTextConfig()), "text_model")
    expected = {
        name if has_level else name.replace(".text_model.", "."): tensor
        for name, tensor in torch.load(tiny_weights)["model"].items()
    }
    assert_same(load_file(server.saved(outputs["3"]["files"][0])), expected)


def test_passing_a_checkpoint_on_reads_no_tensor(server):
    path = server.folder / "models/damaged.pth"
    torch.save({"w": torch.full((8,), 2.0)}, path)
    path.write_bytes(path.read_bytes().replace(b"\0\0\0\x40" * 8, bytes(32)))
    lazy = {
        "1": copying("damaged.pth")["1"],
        "2": node("WeightsmithDequantize", checkpoint=["1", 0]),
    }
    assert server.run(lazy)["1"]["report"][0]["tensors"] == 1
    assert "checksum" in server.failure(copying("damaged.pth"))


def test_files_are_numbered_and_a_changed_source_is_read_again(server):
    for number in (1, 2):
        put(server, "elsewhere/styles/ink.safetensors", state_dict(number))
        output = server.run(copying("loras/ink.safetensors", "sub/ink"))["2"]
        path = server.folder / f"output/sub/ink_0000{number}_.safetensors"
        assert output["report"][0]["output"] == str(path) == str(server.saved(output["files"][0]))
        assert_same(load_file(path), state_dict(number))


def test_a_folder_of_shards_takes_the_names_of_a_reference(server):
    for number, (name, tensor) in enumerate(state_dict().items(), 1):
        shard = f"models/LLM/big/model-0000{number}-of-00003.safetensors"
        put(server, shard, {f"net.{name}": tensor})
    put(server, "input/reference.safetensors", state_dict(1))
    assert [name for name in listed(server) if name.startswith("LLM/big")] == ["LLM/big"]
    workflow = copying("LLM/big") | {
        "3": node("WeightsmithOpenCheckpoint", file="input/reference.safetensors"),
        "4": node("WeightsmithAdaptKeys", checkpoint=["1", 0], reference=["3", 0]),
    }
    workflow["2"]["inputs"]["checkpoint"] = ["4", 0]
    outputs = server.run(workflow)
    assert outputs["4"]["report"][0]["renames"] == [{"from": "net.", "to": "", "tensors": 3}]
    assert_same(load_file(server.saved(outputs["2"]["files"][0])), state_dict())


@pytest.mark.parametrize(
    "name", ["../private.sft", "input/../private.sft", "..\\private.sft", None]
)
def test_nothing_is_read_from_outside(server, name):
    put(server, "private.sft", state_dict())
    name = name or str(server.folder / "private.sft")
    assert "not in ComfyUI's model or input folders" in server.failure(copying(name))


@pytest.mark.parametrize("prefix", ["../escaped", "a/../../escaped", "", None])
def test_nothing_is_written_outside(server, prefix):
    put(server, "models/a.sft", state_dict())
    prefix = str(server.folder / "escaped") if prefix is None else prefix
    assert "not a name inside this folder" in server.failure(copying("a.sft", prefix))
    assert not list(server.folder.glob("escaped*"))


def listed(server):
    info = server.get("/object_info/WeightsmithOpenCheckpoint")["WeightsmithOpenCheckpoint"]
    return info["input"]["required"]["file"][1]["options"]


def test_the_example_converts_any_pickle_and_save_repeats_every_warning(server):
    torch.save({"model": state_dict(), "model_ema": state_dict(1)}, server.folder / "models/e.ckpt")
    workflow = example("convert_checkpoint")
    workflow["1"]["inputs"]["file"] = "e.ckpt"
    outputs = server.run(workflow)
    assert_same(load_file(server.saved(outputs["3"]["files"][0])), state_dict())
    assert "model_ema" in " ".join(outputs["1"]["warnings"])
    assert outputs["3"]["warnings"] == outputs["1"]["warnings"]
    assert outputs["3"]["text"][0].startswith("Wrote output/checkpoints/converted_0000")

    layers = {"a.weight": torch.ones(128, 128), "odd.weight": torch.ones(64, 7)}
    torch.save({"model": layers, "model_ema": dict(layers)}, server.folder / "models/e.ckpt")
    workflow["2"] = node("WeightsmithQuantize", checkpoint=["1", 0], format="ct-int4")
    workflow["3"]["inputs"]["checkpoint"] = ["2", 0]
    workflow["4"] = node("WeightsmithInspect", checkpoint=["2", 0])
    outputs = server.run(workflow)
    expected = {*outputs["1"]["warnings"], *outputs["2"]["report"][0]["notes"]}
    assert len(expected) > 1
    assert all(expected <= set(outputs[key]["warnings"]) for key in "234")


@pytest.mark.parametrize("as_folder", [False, True])
def test_an_output_is_written_again_only_when_it_is_gone(server, as_folder):
    put(server, "models/again.sft", state_dict())
    workflow = copying("again.sft", f"again/{as_folder}")
    workflow["2"]["inputs"]["as_folder"] = as_folder
    first = server.run(workflow)["2"]
    assert server.run(workflow)["2"] == first
    server.saved(first["files"][0]).unlink()
    second = server.run(workflow)["2"]
    assert all(server.saved(record).is_file() for record in second["files"])
    name = second["text"][0].split()[1].rstrip(":")
    assert name in listed(server)
    assert server.run(copying(name))["1"]["report"][0]["tensors"] == len(state_dict())


def test_a_name_in_both_models_and_output_can_mean_either(server):
    for number, place in enumerate(
        ("models/checkpoints/x", "output/checkpoints/x", "output/checkpoints/y")
    ):
        put(server, f"{place}.sft", state_dict(number))
    for number, name in enumerate(
        ("checkpoints/x.sft", "output/checkpoints/x.sft", "checkpoints/y.sft")
    ):
        assert name in listed(server)
        saved = server.saved(server.run(copying(name))["2"]["files"][0])
        assert_same(load_file(saved), state_dict(number))


def test_a_prefix_takes_the_date(server):
    put(server, "models/dated.sft", state_dict())
    days = [date.today()]
    outputs = server.run(copying("dated.sft", "%date:yyyy-MM-dd%/m_%date:d.M.yy%"))
    days.append(date.today())
    names = [f"{day}/m_{day.day}.{day.month}.{day.year % 100}_00001_.safetensors" for day in days]
    assert "{subfolder}/{filename}".format(**outputs["2"]["files"][0]) in names
