// A workflow saved before our nodes had panels leaves them no room. The nodes below make way.

import { app } from "../../scripts/app.js";

const GAP = 50; // holds the next node's title
let savedHeights = new Map();

function makeRoom(graph) {
  const grown = []; // nodes that end lower than they did
  for (const node of graph.nodes.toSorted((a, b) => a.pos[1] - b.pos[1])) {
    const [x, y] = node.pos;
    let top = y;
    for (const { left, right, before, after } of grown) {
      const isBelow = y >= before && x < right && x + node.size[0] > left;
      if (isBelow && !node.pinned) top = Math.max(top, after + Math.min(y - before, GAP));
    }
    if (top > y) node.pos = [x, top];
    const height = node.collapsed ? 0 : node.size[1];
    const hasPanel = node.widgets?.some((widget) => widget.isPanel);
    const saved = hasPanel ? Math.min(savedHeights.get(String(node.id)) ?? height, height) : height;
    if (top + height > y + saved) {
      grown.push({ left: x, right: x + node.size[0], before: y + saved, after: top + height });
    }
  }
}

app.registerExtension({
  name: "weightsmith.room",
  beforeConfigureGraph({ nodes = [] }) {
    savedHeights = new Map(nodes.map((node) => [String(node.id), node.size?.[1]]));
  },
  afterConfigureGraph() {
    const graph = app.rootGraph ?? app.graph;
    makeRoom(graph);
    // The Vue renderer's rows are taller, and it measures them only when it has drawn them.
    const again = () => requestAnimationFrame(() => makeRoom(graph));
    if (LiteGraph.vueNodesMode) requestAnimationFrame(again);
  },
});
