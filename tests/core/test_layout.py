import pytest

from weightsmith.core.errors import LayoutError
from weightsmith.core.layout import Layout


def test_a_flat_list_is_one_row_and_other_keys_are_passed_over():
    layout = Layout.from_mapping({"tp_size": "2", "llm_pp_layers": [1, 3.0], "dp_size": 8})
    assert layout == Layout(((1, 3),), tp_size=2)
    assert (layout.pp_size, layout.vpp_size, layout.rank_count) == (2, 1, 4)
    assert layout.to_json()["llm_pp_layers"] == [1, 3]


def test_virtual_stages_survive_json():
    layout = Layout([[1, 2], [2, 1]], [[4, 0], [0, 0]], vit_tp_size=4, ep_size=2)
    assert Layout.from_mapping(layout.to_json()) == layout
    assert str(layout) == "TP 1, PP 2, virtual stages 2, EP 2, vision TP 4"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"tp_size": 0}, "tp_size takes whole numbers from 1"),
        ({"ep_size": True}, "not True"),
        ({"tp_size": 1.5}, "not 1.5"),
        ({"llm_pp_layers": []}, "is empty"),
        ({"llm_pp_layers": [[]]}, "is empty"),
        ({"llm_pp_layers": 6}, "not a list"),
        ({"llm_pp_layers": [3, -1]}, "not -1"),
        ({"llm_pp_layers": [3, [3]]}, "not a list"),
        ({"vit_pp_layers": [[1, 2], [3]]}, r"differ in length \(1 and 2\)"),
        ({"tp_size": 4096, "ep_size": 4096}, "the limit is 65,536"),
    ],
)
def test_nonsense_is_refused(settings, message):
    with pytest.raises(LayoutError, match=message):
        Layout.from_mapping(settings)
