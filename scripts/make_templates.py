"""Turn example_workflows/api/NAME.json into the template example_workflows/NAME.json.

COMFYUI=path/to/ComfyUI python scripts/make_templates.py [NAME ...]

ComfyUI's own page builds and saves each graph, so this needs Playwright and Chromium.
"""

from __future__ import annotations

import argparse
import json
import re
from graphlib import TopologicalSorter
from typing import Any

from weightsmith.scripts.template_notes import note_for
from weightsmith.tests.nodes.server import EXAMPLES, example
from weightsmith.tests.support import ROOT
from weightsmith.tests.web.browser import fresh_comfy

Workflow = dict[str, Any]
Pair = tuple[int, int]

MIN_WIDTH, COLUMN_GAP, ROW_GAP = 320, 60, 70  # a row's gap holds the next node's title
NOTE_SIZE = (1000, 150)
ERROR_ROOM = 130  # below a loader, which grows when it says that its file is missing
BYPASSED = 4
OVERPASS = 120  # a column drops by this when a link passes it
# What these show is not in them until a file or a result arrives.
LEAST_HEIGHTS = {"LoadImage": 360, "LoadImageMask": 360, "SaveImage": 440, "PreviewImage": 400}
LEAST_HEIGHTS |= {"PreviewAny": 260, "MaskPreview": 400}


def sizes_of(comfy: Any, workflow: Workflow) -> dict[str, Pair]:
    """Return for each node a size that holds it under both renderers."""
    sizes = {
        key: (MIN_WIDTH, LEAST_HEIGHTS.get(workflow[key]["class_type"], 0)) for key in workflow
    }
    for renderer in ("vue", "canvas"):
        comfy.load()
        comfy.use_renderer(renderer)
        comfy.load(workflow)
        for key, least in sizes.items():
            width, height = map(max, least, comfy.on_node(key, "return [...node.size]"))
            sizes[key] = round(width + 4, -1), round(height + 4, -1)
    return sizes


def positions_of(workflow: Workflow, sizes: dict[str, Pair]) -> dict[str, Pair]:
    """Put each node right of all that feed it, and a loader beside its first reader.

    Those with a Download button stay in the first column, where a user starts.
    """
    sources = {
        key: [value[0] for value in node["inputs"].values() if isinstance(value, list)]
        for key, node in workflow.items()
    }
    links = [(source, reader) for reader in workflow for source in sources[reader]]
    columns: dict[str, int] = {}
    for key in TopologicalSorter(sources).static_order():
        columns[key] = max((columns[source] + 1 for source in sources[key]), default=0)
    for key in workflow:
        if not sources[key] and not _has_download(workflow[key]):
            columns[key] = min((columns[to] - 1 for start, to in links if start == key), default=0)

    positions, left = {}, 0
    for column in sorted(set(columns.values())):
        keys = [key for key in workflow if columns[key] == column]
        top = OVERPASS * any(columns[start] < column < columns[to] for start, to in links)
        for key in keys:
            positions[key] = (left, top)
            top += sizes[key][1] + ROW_GAP + ERROR_ROOM * _has_download(workflow[key])
        left += max(sizes[key][0] for key in keys) + COLUMN_GAP
    return positions


def _has_download(node: dict[str, Any]) -> bool:
    return node["class_type"] in ("WeightsmithLoadSegmenter", "WeightsmithLoadMattingModel")


def with_spares(name: str) -> Workflow:
    """Return an example with what only its template has: nodes that are there to be switched on."""
    workflow: Workflow = example(name)
    if name == "product_shot":
        workflow["5"] = example("cutout_by_clicking")["5"]
        workflow["3"]["inputs"]["segmenter"] = ["5", 0]
    return workflow


def add_note(comfy: Any, text: str) -> None:
    """Put a note above the top left of the graph."""
    script = """([text, pos, size]) => {
        const note = LiteGraph.createNode("MarkdownNote");
        note.id = Math.max(...app.graph.nodes.map(({ id }) => id)) + 1;
        app.graph.add(note);
        note.widgets[0].value = text;
        note.properties.weightsmith_note = true; // for web/notes.js
        Object.assign(note, { title: "Start here", pos, size });
    }"""
    comfy.page.evaluate(script, [text, (0, -NOTE_SIZE[1] - ROW_GAP), NOTE_SIZE])


def make_template(comfy: Any, name: str) -> Workflow:
    workflow = with_spares(name)
    sizes = sizes_of(comfy, workflow)
    positions = positions_of(workflow, sizes)
    add_note(comfy, note_for(name))
    template: Workflow = comfy.saved_workflow()
    for node in template["nodes"]:
        if (key := str(node["id"])) not in workflow:
            continue
        node |= {"pos": positions[key], "size": sizes[key]}
        if key not in example(name):
            node["mode"] = BYPASSED
        file = workflow[key]["inputs"].get("image")
        if isinstance(file, str) and (ROOT / "samples" / file).is_file():
            node["properties"]["weightsmith_sample"] = file  # for web/samples.js
    del template["id"]  # each copy gets its own
    return template | {"extra": {}}


def as_text(template: Workflow) -> str:
    """Indent, but keep each list of numbers on its line."""
    text = json.dumps(template, indent=2, ensure_ascii=False)
    return re.sub(r"\[\n[^][{}]*\n *\]", lambda row: _on_one_line(row[0]), text) + "\n"


def _on_one_line(text: str) -> str:
    return json.dumps(json.loads(text), ensure_ascii=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help="by default, every example")
    names = parser.parse_args().names or EXAMPLES
    if unknown := sorted(set(names) - set(EXAMPLES)):
        parser.error(f"example_workflows/api has no {', '.join(unknown)}")
    with fresh_comfy() as comfy:
        for name in names:
            path = ROOT / f"example_workflows/{name}.json"
            path.write_text(as_text(make_template(comfy, name)), "utf-8", newline="\n")
            print(f"Wrote {path.relative_to(ROOT)}.")


if __name__ == "__main__":
    main()
