import pytest
from PIL import Image

from weightsmith.tests.nodes.server import EXAMPLES, example
from weightsmith.tests.support import ROOT, read_png
from weightsmith.tests.web.browser import template


@pytest.fixture
def own_photo(tab):
    """A user's file with the sample's name."""
    path = tab.server.folder / "input/painted.png"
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
    classic.load(template(name))
    prompt = classic.page.evaluate("async () => (await app.graphToPrompt()).output")
    assert prompt.keys() == example(name).keys()
    for key, node in example(name).items():
        assert prompt[key].get("class_type") == node["class_type"]
        assert node["inputs"].items() <= prompt[key]["inputs"].items()
    assert not classic.overlaps()


def test_the_mask_template_asks_for_a_new_photos_own_mask(classic):
    classic.load(template("cutout"))
    classic.upload(1, ROOT / "samples/product.jpg")
    _, messages = classic.queue()
    assert "paint over the subject" in messages["execution_error"]["exception_message"]


def test_the_product_template_needs_only_a_photo(classic, tmp_path):
    photo = Image.new("RGB", (300, 500), "#dddddd")
    photo.paste("navy", (40, 300, 140, 350))
    photo.save(tmp_path / "box.png")
    classic.load(template("product_shot"))
    classic.upload(1, tmp_path / "box.png")
    picture = read_png(classic.server.saved(classic.run()["4"]["images"][0]))
    found = Image.fromarray(picture[..., 0] < 0.5).getbbox()
    assert found == pytest.approx((40, 220, 760, 580), abs=10)
