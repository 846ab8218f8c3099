import json

import torch
from safetensors.torch import save_file

from weightsmith import dequantize, open_checkpoint, quantize, save_folder
from weightsmith.tests.nodes import synthetic


def test_a_component_is_decoded_by_its_own_config_and_a_second_model_is_named(tmp_path):
    save_file(synthetic.flux(), tmp_path / "flux.safetensors")
    small = quantize(open_checkpoint(tmp_path / "flux.safetensors"), "ct-int4")[0]
    (folder := tmp_path / "pipeline").mkdir()
    components = {"transformer": [], "transformer_2": []}
    for name in components:
        save_folder(small, folder / name)
    (folder / "model_index.json").write_text(json.dumps(components))

    view = quantize(open_checkpoint(folder), "comfy-int8")[0]
    expected = quantize(dequantize(small)[0], "comfy-int8")[0]
    torch.testing.assert_close(dict(view), dict(expected), rtol=0, atol=0)
    assert any("Left out transformer_2" in note for note in view.notes)
