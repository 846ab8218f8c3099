import json

import pytest

from weightsmith.tests.nodes.server import example
from weightsmith.tests.support import ROOT

NODES = """LoadMattingModel Matte OpenCheckpoint AdaptKeys SaveCheckpoint Dequantize Quantize
ToModel ToClip Inspect Fit MemoryReport Trimap Composite MergeLora PromptEditor"""
EXAMPLES = sorted(path.stem for path in (ROOT / "example_workflows/api").iterdir())


@pytest.mark.parametrize("name", NODES.split())
def test_a_node_is_listed_with_a_tooltip_on_every_input(server, name):
    info = server.get(f"/object_info/Weightsmith{name}")[f"Weightsmith{name}"]
    assert info["category"].startswith("weightsmith/")
    for group in ("required", "optional"):
        assert all(options["tooltip"] for _, options in info["input"].get(group, {}).values())


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_is_a_template_too_with_the_same_graph(server, name):
    assert name in server.get("/workflow_templates")["My-Pack.v2"]
    template = json.loads((ROOT / f"example_workflows/{name}.json").read_text())
    nodes = {str(node["id"]): node for node in template["nodes"]}
    sources = {link[0]: [str(link[1]), link[2]] for link in template["links"]}
    assert nodes.keys() == example(name).keys()
    for key, node in example(name).items():
        assert nodes[key]["type"] == node["class_type"]
        linked = {i["name"]: sources[i["link"]] for i in nodes[key]["inputs"] if i["link"]}
        for field, value in node["inputs"].items():
            assert linked.get(field) == value or value in nodes[key]["widgets_values"]
