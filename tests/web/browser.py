"""ComfyUI's own page in Chromium, and the things a user does there."""

import io
import itertools
import json
import re
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
from PIL import Image

from weightsmith.tests.nodes.server import running_comfyui
from weightsmith.tests.support import ROOT, unavailable

RENDERERS = ("canvas", "vue")
WAIT_SECONDS = 120  # only a failing test waits this long
QUIET_FLAGS = (
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
)
SETTINGS = {
    "Comfy.TutorialCompleted": True,
    "Comfy.VueNodes.Enabled": False,
    "Comfy.ColorPalette": "dark",
    "Comfy.Minimap.Visible": False,
    "Comfy.Graph.CanvasInfo": False,
    "Comfy.EnableTooltips": False,
    "Comfy.Window.UnloadConfirmation": False,
}


def template(name):
    return json.loads((ROOT / f"example_workflows/{name}.json").read_bytes())


class Comfy:
    """One tab. Nodes are named by their ids, and `page` is Playwright's."""

    def __init__(self, page, server):
        self.page, self.server, self.errors = page, server, []
        page.set_default_timeout(WAIT_SECONDS * 1000)
        page.on("pageerror", lambda error: self._note(error.stack or error.message))
        page.on("console", self._on_console)

    def _on_console(self, message):
        is_refusal = message.text.startswith("PromptExecutionError")  # ComfyUI logs each one
        if message.type == "error" and not is_refusal:
            self._note(f"{message.text} at {message.location['url']}")

    def _note(self, text):
        if any(mark in text.lower() for mark in ("weightsmith", "/extensions/my-pack")):
            self.errors.append(text)

    def open(self):
        """Load or reload the page. It is slow, so do it only to test that."""
        self.page.goto(self.server.url)
        self.page.wait_for_function(
            """() => window.app?.extensionManager?.workflow.activeWorkflow
                && !app.extensionManager.spinner && !document.querySelector("#splash-loader")"""
        )
        self.settle()

    def settle(self):
        """Wait until what has changed is on the screen."""
        self.page.evaluate(
            """async () => {
                app.canvas.setDirty(true, true);
                for (let i = 0; i < 3; i++) await new Promise(requestAnimationFrame);
            }"""
        )

    def setting(self, name, value):
        self.page.evaluate("([k, v]) => app.extensionManager.setting.set(k, v)", [name, value])
        self.settle()

    def use_renderer(self, renderer):
        if self.page.evaluate("Boolean(LiteGraph.vueNodesMode)") != (renderer == "vue"):
            self.setting("Comfy.VueNodes.Enabled", renderer == "vue")

    def use_theme(self, theme):
        """Switch to "dark" or "light"."""
        self.setting("Comfy.ColorPalette", theme)

    def load(self, workflow=None):
        """Replace the graph by a workflow in API or UI format, or by nothing."""
        self.page.evaluate(
            """async (workflow) => {
                const tab = app.extensionManager.workflow.activeWorkflow;
                app.nodeOutputs = {}; // or the tab gives them to the next nodes of the same ids
                tab.changeTracker.changeCount = 0; // a gesture left open stops all recording
                const empty = { nodes: [], links: [], version: 0.4 };
                await app.loadGraphData(workflow.nodes ? workflow : empty, true, true, tab);
                if (workflow.nodes) return;
                for (const [id, { class_type }] of Object.entries(workflow)) {
                    const node = LiteGraph.createNode(class_type);
                    if (!node) throw new Error(`There is no node ${class_type}`);
                    node.id = Number(id);
                    app.graph.add(node);
                }
                for (const [id, { inputs }] of Object.entries(workflow)) {
                    const node = app.graph.getNodeById(id);
                    for (const [name, value] of Object.entries(inputs)) {
                        if (Array.isArray(value)) {
                            const source = app.graph.getNodeById(value[0]);
                            source.connect(value[1], node, node.findInputSlot(name));
                        } else {
                            const widget = node.widgets.find((widget) => widget.name === name);
                            if (!widget) throw new Error(`${node.type} has no widget ${name}`);
                            const listed = widget.options.values; // as of when the page loaded
                            if (Array.isArray(listed) && !listed.includes(value)) {
                                widget.options.values = [...listed, value];
                            }
                            widget.value = value;
                            widget.callback?.(value);
                        }
                    }
                }
                app.graph.arrange(60);
                tab.changeTracker.captureCanvasState();
            }""",
            workflow or {},
        )
        self.settle()

    def on_node(self, node_id, body, value=None):
        """Run JavaScript statements that see `node` and `value`."""
        find = "const node = app.canvas.graph.getNodeById(id);"
        script = f"async ([id, value]) => {{ {find} {body} }}"
        return self.page.evaluate(script, [node_id, value])

    def value(self, node_id, name):
        return self.on_node(node_id, "return node.widgets.find(w => w.name === value).value", name)

    def set_value(self, node_id, name, value):
        script = """const widget = node.widgets.find(w => w.name === value[0]);
            widget.value = value[1];
            widget.callback?.(value[1]);"""
        self.on_node(node_id, script, [name, value])
        self.settle()

    def record_step(self):
        """Make what has changed a step to undo, as the end of a click does."""
        self.page.evaluate(
            "app.extensionManager.workflow.activeWorkflow.changeTracker.captureCanvasState()"
        )

    def undo(self, keys="Control+z"):
        """Press the keys, and wait until the nodes have been made anew."""
        self.page.evaluate("document.activeElement.blur(); window.old = app.graph.nodes[0], 0")
        self.page.keyboard.press(keys)
        self.page.wait_for_function(
            """app.graph.nodes[0] !== old
                && !app.extensionManager.workflow.activeWorkflow.changeTracker._restoringState"""
        )
        self.settle()

    def upload(self, node_id, path):
        """Choose a file in a Load Image node, and wait until the server has it."""
        with self.page.expect_file_chooser() as chooser:
            self.on_node(node_id, "node.widgets.find((w) => w.name === 'upload').callback()")
        with self.page.expect_response("**/upload/image"):
            chooser.value.set_files(path)
        self.settle()

    def show(self, node_id, zoom=1, size=None):
        """Put a node in the middle of the screen, at a zoom and a size."""
        script = """if (value.size) {
                node.setSize(value.size);
                node.graph.arrange(60);
            }
            const { ds } = app.canvas;
            ds.scale = value.zoom;
            ds.offset[0] = innerWidth / 2 / value.zoom - node.pos[0] - node.size[0] / 2;
            ds.offset[1] = (innerHeight / 2 + 60) / value.zoom - node.pos[1] - node.size[1] / 2;"""
        self.on_node(node_id, script, {"zoom": zoom, "size": size})
        self.settle()

    def panel(self, node_id):
        """Return a locator for the element that `addPanel` last gave the node."""
        script = """for (const { isPanel, element } of node.widgets) {
                if (isPanel) element.dataset.node = "";
            }
            node.widgets.findLast((w) => w.isPanel).element.dataset.node = node.id;"""
        self.on_node(node_id, script)
        return self.page.locator(f'.ws-panel[data-node="{node_id}"]')

    def drag(self, start, end):
        """Drag between two places on the screen."""
        self.page.mouse.move(*start)
        self.page.mouse.down()
        self.page.mouse.move(*end, steps=2)
        self.page.mouse.up()

    def queue(self):
        """Press Run, wait for the end, and return the outputs by node and the messages by kind."""
        prompt_id = self.page.evaluate(
            """(seconds) => new Promise((resolve, reject) => {
                for (const end of ["execution_success", "execution_error"]) {
                    const done = (event) => resolve(event.detail.prompt_id);
                    app.api.addEventListener(end, done, { once: true });
                }
                setTimeout(reject, seconds * 1000, new Error("The run did not end"));
                app.queuePrompt(0).then(() => {
                    const refused = app.lastNodeErrors ?? {};
                    if (Object.keys(refused).length) reject(new Error(JSON.stringify(refused)));
                }, reject);
            })""",
            WAIT_SECONDS,
        )
        outputs, messages = self.server.wait(prompt_id)
        self.settle()
        return outputs, messages

    def run(self):
        """Press Run, expect success, and return the outputs by node."""
        outputs, messages = self.queue()
        assert "execution_success" in messages, messages
        return outputs

    def pixels(self, locator):
        """Return an element as the screen shows it, uint8 [H, W, 3], and its top left corner."""
        self.settle()
        area = {side: round(length) for side, length in locator.bounding_box().items()}
        with Image.open(io.BytesIO(self.page.screenshot(clip=area))) as picture:
            return np.array(picture.convert("RGB")), (area["x"], area["y"])

    def overlaps(self):
        """Return the pairs of nodes of which one covers some of the other."""
        areas = self.page.evaluate(
            "app.graph.nodes.map((node) => [...node.getBounding(), node.id])"
        )
        return [
            (a[4], b[4])
            for a, b in itertools.combinations(areas, 2)
            if all(a[i] < b[i] + b[i + 2] and b[i] < a[i] + a[i + 2] for i in (0, 1))
        ]

    def saved_workflow(self):
        return json.loads(self.page.evaluate("JSON.stringify(app.graph.serialize())"))

    def screenshot(self, path=None, node_ids=None, margin=16):
        """Return a PNG of some nodes, or of the whole page."""
        clip = node_ids and self.page.evaluate(
            """([ids, margin]) => {
                const { scale, offset } = app.canvas.ds;
                const boxes = ids.map((id) => app.graph.getNodeById(id).getBounding());
                const [[x, width], [y, height]] = [0, 1].map((axis) => {
                    const start = Math.min(...boxes.map((box) => box[axis]));
                    const end = Math.max(...boxes.map((box) => box[axis] + box[axis + 2]));
                    const length = (end - start) * scale + 2 * margin;
                    return [(start + offset[axis]) * scale - margin, length];
                });
                return { x, y, width, height };
            }""",
            [list(node_ids), margin],
        )
        return self.page.screenshot(path=path, clip=clip)


@contextmanager
def running_chromium():
    executable = shutil.which("chromium") or shutil.which("chromium-browser")
    if not executable:
        unavailable("needs Chromium: put chromium on PATH")
    try:
        from playwright.sync_api import sync_playwright
    except ImportError:
        unavailable("needs Playwright: pip install playwright")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=QUIET_FLAGS)
        try:
            yield browser
        finally:
            browser.close()


def open_comfy(browser, server, width=1400, height=1000, **options):
    """Open ComfyUI in a tab that can reach nothing but that server."""
    server.post("/api/settings", **SETTINGS)
    context = browser.new_context(
        viewport={"width": width, "height": height},
        permissions=["clipboard-read", "clipboard-write"],
        reduced_motion="reduce",
        **options,
    )
    host = urlsplit(server.url).netloc
    context.route(re.compile(rf"^https?://(?!{re.escape(host)}/)"), lambda route: route.abort())
    comfy = Comfy(context.new_page(), server)
    comfy.open()
    return comfy


@contextmanager
def fresh_comfy(**options):
    """For scripts: a tab on a new install of ComfyUI, which is removed afterwards."""
    with (
        tempfile.TemporaryDirectory() as folder,
        running_chromium() as browser,
        running_comfyui(Path(folder)) as server,
    ):
        yield open_comfy(browser, server, **options)
