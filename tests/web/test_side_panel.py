from weightsmith.tests.nodes.server import node


def test_a_nodes_help_page_opens_from_its_toolbox(classic):
    """The pack's folder here has a dot in its name, as that of a release's archive has."""
    classic.load({"1": node("WeightsmithPromptEditor")})
    classic.show(1)
    classic.on_node(1, "app.canvas.selectItems([node])")
    classic.page.get_by_test_id("info-button").click()
    classic.page.get_by_role("cell", name="Resize the box").wait_for()
    classic.setting("Comfy.RightSidePanel.IsOpen", False)


def test_the_side_panel_leaves_a_nodes_own_panel_alone(classic):
    classic.load({"1": node("WeightsmithPromptEditor")})
    classic.show(1)
    width = classic.panel(1).bounding_box()["width"]
    classic.on_node(1, "app.canvas.selectItems([node])")
    classic.setting("Comfy.RightSidePanel.IsOpen", True)
    side = classic.page.get_by_test_id("properties-panel")
    side.get_by_text("Parameters").click()
    side.get_by_text("points", exact=True).first.wait_for()
    blanks = side.locator("canvas").count()
    classic.setting("Comfy.RightSidePanel.IsOpen", False)
    assert (blanks, classic.panel(1).bounding_box()["width"]) == (0, width)
