// The nodes below make way for a panel that is new, or that an older workflow left no room for.

import { app } from "../../scripts/app.js";
import { rootGraph } from "./graph.js";

const GAP = 50; // holds the next node's title
let savedHeights = new Map();

/** Make a change by which a node may grow. */
export function makeRoomFor(node, change) {
  const [, height] = node.size;
  change();
  if (node.size[1] > height) makeRoom(node.graph, new Map([[String(node.id), height]]));
}

function makeRoom(graph, heights) {
  moveDown(graph, heights);
  // The Vue renderer's rows are taller, and it measures them only when it has drawn them.
  const again = () => requestAnimationFrame(() => moveDown(graph, heights));
  if (LiteGraph.vueNodesMode) requestAnimationFrame(again);
}

/** `heights` are those that nodes had, by their ids. */
function moveDown(graph, heights) {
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
    const saved = hasPanel ? Math.min(heights.get(String(node.id)) ?? height, height) : height;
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
    makeRoom(rootGraph(), savedHeights);
  },
});
