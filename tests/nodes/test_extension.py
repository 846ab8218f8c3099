import json
from urllib.request import urlopen

import pytest

from weightsmith.scripts.template_notes import note_for
from weightsmith.tests.interface.facts import check, node_facts
from weightsmith.tests.nodes.server import example
from weightsmith.tests.support import ROOT

EXAMPLES = sorted(path.stem for path in (ROOT / "example_workflows/api").iterdir())
BYPASSED = 4


@pytest.fixture(scope="module")
def nodes(server):
    listed = server.get("/object_info")
    return {name: info for name, info in listed.items() if name.startswith("Weightsmith")}


def test_the_released_nodes_are_held(nodes):
    check("nodes", node_facts(nodes))


def test_each_node_has_its_menu_and_a_tooltip_on_every_input(nodes):
    for name, info in nodes.items():
        assert info["category"].startswith("weightsmith/"), name
        for group in ("required", "optional"):
            assert all(options["tooltip"] for _, options in info["input"].get(group, {}).values())


def test_each_node_has_a_help_page_and_search_aliases(server, nodes):
    for name, info in nodes.items():
        with urlopen(f"{server.url}/extensions/My-Pack.v2/docs/{name}.md") as page:
            assert page.read().startswith(b"# "), name
        assert info["search_aliases"] or info["deprecated"], name


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_is_a_template_too_with_the_same_graph(server, name):
    assert name in server.get("/workflow_templates")["My-Pack.v2"]
    template = json.loads((ROOT / f"example_workflows/{name}.json").read_text())
    nodes = {str(node["id"]): node for node in template["nodes"]}
    sources = {link[0]: [str(link[1]), link[2]] for link in template["links"]}
    others = [nodes.pop(key) for key in nodes.keys() - example(name).keys()]
    (note,) = (node for node in others if node["mode"] != BYPASSED)
    assert (note["type"], note["widgets_values"]) == ("MarkdownNote", [note_for(name)])
    assert nodes.keys() == example(name).keys()
    for key, node in example(name).items():
        assert nodes[key]["type"] == node["class_type"]
        linked = {i["name"]: sources[i["link"]] for i in nodes[key]["inputs"] if i["link"]}
        for field, value in node["inputs"].items():
            assert linked.get(field) == value or value in nodes[key]["widgets_values"]
