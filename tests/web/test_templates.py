import json

import pytest
from PIL import Image

from weightsmith.tests.nodes.server import EXAMPLES, example
from weightsmith.tests.support import ROOT, read_png


@pytest.fixture
def own_photo(tab):
    """A user's file with the sample's name, in an input folder that lacks the other sample."""
    path = tab.server.folder / "input/photo.png"
    path.with_name("mask.png").unlink(missing_ok=True)
    Image.new("RGB", (8, 8)).save(path)
    yield path
    path.unlink()


def test_all_are_offered_with_thumbnails_and_the_solvers_runs_as_it_is(classic, own_photo):
    classic.page.evaluate("app.extensionManager.command.execute('Comfy.BrowseTemplates')")
    classic.page.get_by_role("dialog").get_by_role("button", name="My-Pack.v2").first.click()
    for name in EXAMPLES:
        card = classic.page.get_by_test_id(f"template-workflow-{name}")
        card.evaluate("card => card.scrollIntoView()")
        picture = card.locator("img[src^='blob:'], img[src$='.jpg']").first
        assert picture.evaluate("async img => (await img.decode(), img.naturalWidth)") == 512
    classic.page.get_by_test_id("template-workflow-cutout").click()
    classic.page.wait_for_function("app.graph.getNodeById(4)")
    classic.page.get_by_role("dialog").wait_for(state="hidden")
    classic.settle()
    assert not classic.page.evaluate("app.graph.nodes.some((node) => node.has_errors)")
    cutout = read_png(classic.server.saved(classic.run()["4"]["images"][0]))
    assert abs(cutout[..., 3] - read_png(ROOT / "samples/mask.png")).mean() < 0.03
    assert read_png(own_photo).shape == (8, 8, 3)


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_template_opens_as_its_example_with_no_node_missing_or_covered(classic, name):
    classic.load(json.loads((ROOT / f"example_workflows/{name}.json").read_bytes()))
    prompt = classic.page.evaluate("async () => (await app.graphToPrompt()).output")
    assert prompt.keys() == example(name).keys()
    for key, node in example(name).items():
        assert prompt[key].get("class_type") == node["class_type"]
        assert node["inputs"].items() <= prompt[key]["inputs"].items()
    assert not classic.overlaps()
