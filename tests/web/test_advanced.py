"""Rare options under the canvas renderer, which does not fold them by itself."""

from weightsmith.tests.nodes.server import node

COMMON = ["transparent", "invert_mask", "candidate", "fill_holes", "keep_alpha", "steady", "key"]
DEFAULTS = {"prompt": "mask", "size": 1024, "transparent": False, "caption": "", "refine": True}
DEFAULTS |= {"points_seed": 0, "invert_mask": False, "decontaminate": True}
DEFAULTS |= {"candidate": 0, "fill_holes": False, "device": "cpu"}
DEFAULTS |= {"keep_alpha": False, "steady": False, "key": "", "keep_shadow": False}
ROW = 24


def rows(comfy):
    """Return what the pointer finds down the node, each with its place on the screen."""
    comfy.show(1)
    script = """const found = {};
        for (let y = node.size[1]; y > 0; y--) {
            const place = [node.pos[0] + 100, node.pos[1] + y];
            const widget = node.getWidgetOnPos(...place, true);
            if (widget) found[widget.label ?? widget.name] = app.canvasPosToClientPos(place);
        }
        return Object.entries(found).reverse();"""
    return {name: (x, y + ROW / 2) for name, (x, y) in comfy.on_node(1, script)}


def test_a_click_unfolds_them_and_the_saved_values_keep_their_order(classic):
    classic.load({"1": node("WeightsmithMatte", size=512), "2": node("SolidMask")})
    folded, room = rows(classic), classic.panel(1).bounding_box()["height"]
    assert list(folded) == [*COMMON, "Show advanced (1 changed)", "preview"]
    assert folded["invert_mask"][1] - folded["transparent"][1] == ROW
    saved = classic.on_node(1, "return node.serialize()")
    assert saved["widgets_values"] == list((DEFAULTS | {"size": 512}).values())

    classic.page.mouse.click(*folded["Show advanced (1 changed)"])
    classic.page.wait_for_function("app.graph.getNodeById(1).showAdvanced")
    assert classic.panel(1).bounding_box()["height"] == room
    classic.load(classic.saved_workflow())
    assert list(rows(classic)) == [*DEFAULTS, "Hide advanced", "preview"]
    classic.on_node(1, "node.toggleAdvanced()")  # as the node's menu does
    assert classic.on_node(1, "return [...node.size]") == saved["size"]
    assert classic.on_node(2, "return node.widgets.length") == 3


def test_one_that_is_linked_shows_and_so_do_all_if_the_user_has_set_that(classic):
    classic.load({"1": node("WeightsmithMatte", size=["2", 0]), "2": node("PrimitiveInt")})
    assert list(rows(classic)) == ["size", *COMMON, "Show advanced", "preview"]
    classic.setting("Comfy.Node.AlwaysShowAdvancedWidgets", True)
    shown = list(rows(classic))
    classic.setting("Comfy.Node.AlwaysShowAdvancedWidgets", False)
    assert shown == [*DEFAULTS, "preview"]
