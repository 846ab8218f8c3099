import json

import numpy as np
import pytest

from weightsmith.tests.nodes.server import from_mask, node, with_sdmatte
from weightsmith.tests.support import read_png


def with_editor(workflow, **drawn):
    """Connect both of an editor's outputs to the example's Matte."""
    workflow["3"]["inputs"] |= {"box": ["9", 0], "points": ["9", 1]}
    return workflow | {"9": node("WeightsmithPromptEditor", image=["1", 0], **drawn)}


def saved(server, workflow):
    return read_png(server.saved(server.run(workflow)["4"]["images"][0]))


@pytest.mark.parametrize("nothing", [{}, {"box": " ", "points": "[]"}])
def test_an_empty_editor_is_as_if_not_connected(server, nothing):
    expected = saved(server, from_mask())
    assert np.array_equal(saved(server, with_editor(from_mask(), **nothing)), expected)


@pytest.mark.parametrize(
    ("drawn", "given"),
    [
        ({"box": "40, 10, 250, 300"}, {"box": {"x": 40, "y": 10, "width": 210, "height": 290}}),
        ({"points": json.dumps([{"x": 140, "y": 120}])},) * 2,
    ],
)
def test_matte_gets_what_is_drawn(server, install, drawn, given):
    install("models/SDMatte/SDMatte.safetensors")
    workflow = with_sdmatte()
    plain = {"image": ["1", 0], "model": ["5", 0], "size": 64, "refine": False}
    workflow["3"]["inputs"] = plain | given
    expected = saved(server, workflow)
    workflow["3"]["inputs"] = plain
    assert not np.array_equal(saved(server, workflow), expected)
    assert np.array_equal(saved(server, with_editor(workflow, **drawn)), expected)


@pytest.mark.parametrize("box", ["1,2,3", "9,9,1,1", "0,0,inf,5", "nan,0,1,1", "left"])
def test_a_typed_box_that_is_none_is_explained(server, box):
    assert "not X0,Y0,X1,Y1" in server.failure(with_editor(from_mask(), box=box))


def test_points_to_leave_out_never_reach_the_points_output(server):
    labelled = json.dumps([{"x": 1, "y": 2, "label": 1}, {"x": 3, "y": 4, "label": 0}])
    drawn = {"points": labelled, "not_points": '[{"x": 5, "y": 6}]', "candidate": 2}
    workflow = {
        "1": from_mask()["1"],
        "9": node("WeightsmithPromptEditor", image=["1", 0], **drawn),
    }
    workflow |= {f"{slot}0": node("PreviewAny", source=["9", slot]) for slot in (1, 2, 3)}
    outputs = server.run(workflow)
    assert [json.loads(outputs[key]["text"][0]) for key in ("10", "20", "30")] == [
        [{"x": 1, "y": 2}],
        [{"x": 3, "y": 4}, {"x": 5, "y": 6}],
        2,
    ]


def test_previews_do_not_pass_for_results(server):
    outputs = server.run(with_editor(from_mask()))
    assert outputs["3"].keys() == {"text", "report", "matte_preview"}
    assert outputs["9"].keys() == {"image_preview"}
