import json

import numpy as np
import pytest

from weightsmith.tests.nodes.server import example, node
from weightsmith.tests.support import read_png


def with_editor(workflow, **drawn):
    """Connect both of an editor's outputs to the example's Matte."""
    workflow["3"]["inputs"] |= {"box": ["9", 0], "points": ["9", 1]}
    return workflow | {"9": node("WeightsmithPromptEditor", image=["1", 0], **drawn)}


def saved(server, workflow):
    return read_png(server.saved(server.run(workflow)["4"]["images"][0]))


@pytest.mark.parametrize("nothing", [{}, {"box": " ", "points": "[]"}])
def test_an_empty_editor_is_as_if_not_connected(server, nothing):
    expected = saved(server, example("cutout"))
    assert np.array_equal(saved(server, with_editor(example("cutout"), **nothing)), expected)


@pytest.mark.parametrize(
    ("drawn", "given"),
    [
        ({"box": "40, 10, 250, 300"}, {"box": {"x": 40, "y": 10, "width": 210, "height": 290}}),
        ({"points": json.dumps([{"x": 140, "y": 120}])},) * 2,
    ],
)
def test_matte_gets_what_is_drawn(server, install, drawn, given):
    install("models/SDMatte/SDMatte.safetensors")
    workflow = example("cutout_sdmatte")
    plain = {"image": ["1", 0], "model": ["5", 0], "size": 64, "refine": False}
    workflow["3"]["inputs"] = plain | given
    expected = saved(server, workflow)
    workflow["3"]["inputs"] = plain
    assert not np.array_equal(saved(server, workflow), expected)
    assert np.array_equal(saved(server, with_editor(workflow, **drawn)), expected)


@pytest.mark.parametrize("box", ["1,2,3", "9,9,1,1", "0,0,inf,5", "nan,0,1,1", "left"])
def test_a_typed_box_that_is_none_is_explained(server, box):
    assert "not X0,Y0,X1,Y1" in server.failure(with_editor(example("cutout"), box=box))


def test_previews_do_not_pass_for_results(server):
    outputs = server.run(with_editor(example("cutout")))
    assert outputs["3"].keys() == {"text", "report", "matte_preview"}
    assert outputs["9"].keys() == {"image_preview"}
