import json
import shutil

from safetensors.torch import load_file

from weightsmith import open_checkpoint
from weightsmith.tests.nodes.server import example, node
from weightsmith.tests.support import shared


def test_a_folder_is_dequantized_into_a_folder(server):
    golden = shared("quant/golden/awq_gemm")
    shutil.copytree(golden, server.folder / "models/LLM/awq", copy_function=shutil.copyfile)
    (server.folder / "input/own.json").write_text(json.dumps({"model_type": "mine"}))
    settings = {
        "dtype": "float32",
        "config": "input/own.json",
        "device": "cpu",
        "max_memory_mib": 1,
    }
    workflow = {
        "1": node("WeightsmithOpenCheckpoint", file="LLM/awq"),
        "2": node("WeightsmithDequantize", checkpoint=["1", 0], **settings),
        "3": node(
            "WeightsmithSaveCheckpoint",
            checkpoint=["2", 0],
            filename_prefix="plain",
            as_folder=True,
        ),
    }
    outputs = server.run(workflow)
    assert "AWQ" in outputs["2"]["text"][0]
    assert all(server.saved(record).is_file() for record in outputs["3"]["files"])
    saved = open_checkpoint(server.folder / "output/plain_00001_")
    assert saved.config == {"model_type": "mine", "torch_dtype": "float32"}
    for name, expected in load_file(golden / "expected.safetensors").items():
        assert saved[name].float().equal(expected)
    workflow["2"]["inputs"]["config"] = "../extra_model_paths.yaml"
    assert "not in ComfyUI's model or input folders" in server.failure(workflow)


def test_the_quantize_example_reports_each_layer(server):
    path = server.folder / "models/diffusion_models/flux1-schnell.safetensors"
    path.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(shared("quant/golden/comfy_nvfp4/model.safetensors"), path)
    outputs = server.run(example("quantize_to_fp8"))
    assert all(
        0 < layer["relative_error"] < 1 / 16 for layer in outputs["2"]["report"][0]["layers"]
    )
    saved = open_checkpoint(server.saved(outputs["3"]["files"][0]))
    assert saved.info("double_blocks.0.img_attn.qkv.weight").dtype.name == "float8_e4m3fn"
