// An area of a node that we draw ourselves, the same under both node renderers.

import { app } from "../../scripts/app.js";

const MARGIN = 8;
const outputListeners = new WeakMap();

export const isLinked = (node, name) => node.inputs?.find((i) => i.name === name)?.link != null;
export const widgetOf = (node, name) => node.widgets?.find((widget) => widget.name === name);

/** Have `listener` called after an object's own callback of some name. */
export function after(object, name, listener) {
  const own = object[name];
  object[name] = function (...values) {
    const result = own?.apply(this, values);
    listener(...values);
    return result;
  };
}

/** Link a style sheet that lies in this folder. */
export function addStyles(path) {
  const href = new URL(path, import.meta.url).href;
  document.head.append(element("link", { rel: "stylesheet", href }));
}

/** Make an element. A child that is a string stays text. */
export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/**
 * Give a node an area below its widgets that grows with it, and return the element to fill: a
 * flex column whose content never changes the node's size. It is in no prompt or saved workflow.
 * One that `isRow` keeps its height.
 */
export function addPanel(node, name, { minHeight = 240, width = 340, isRow = false } = {}) {
  const content = element("div", { className: "ws-content" });
  const column = element("div", { className: "ws-column" }, content);
  const panel = element("div", { className: "ws-panel" }, column);
  panel.dataset.name = name;
  panel.style.minHeight = `${minHeight}px`;
  const widget = node.addDOMWidget(name, "weightsmith", panel, {
    serialize: false,
    hideInPanel: true, // the side panel would show a blank, and give ours its own width
    hideOnZoom: false,
    margin: MARGIN,
    getMinHeight: () => minHeight + 2 * MARGIN,
    getMaxHeight: () => (isRow ? minHeight + 2 * MARGIN : undefined),
  });
  Object.assign(widget, { serialize: false, isPanel: true, isRow });
  node.setSize([Math.max(node.size[0], width), Math.max(node.size[1], node.computeSize()[1])]);
  passGesturesOn(panel);
  return content;
}

/** Make a change to a node's widgets, and let the node gain or lose the height that it takes. */
export function resizeFor(node, change) {
  const spare = node.size[1] - node.computeSize()[1];
  change();
  node.setSize([node.size[0], node.computeSize()[1] + Math.max(spare, 0)]);
  node.setDirtyCanvas(true, true);
}

/** Let the wheel and the middle button move the graph, as they do over the rest of a node. */
function passGesturesOn(panel) {
  const pass = (event) => {
    event.preventDefault();
    event.stopPropagation();
    app.canvas.canvas.dispatchEvent(new event.constructor(event.type, event));
  };
  panel.addEventListener("wheel", (event) => {
    const isTaken = event.target.closest("[data-capture-wheel]")?.contains(document.activeElement);
    if (!event.defaultPrevented && (event.ctrlKey || !isTaken)) pass(event);
  });
  panel.addEventListener("pointerdown", (event) => event.button === 1 && pass(event));
}

/** Call `listener` with the node's `ui` after a run, and when a tab or an undo brings it back. */
export function followOutput(node, listener) {
  let shown;
  const update = (output) => {
    if (output && output !== shown) listener((shown = output));
  };
  outputListeners.set(node, update);
  after(node, "onExecuted", update);
}

/** An undo makes all nodes anew, but the Vue renderer keeps the old ones' panels in the page. */
function replaceOldPanels() {
  for (const shown of document.querySelectorAll("[data-node-id] .ws-panel")) {
    const node = app.canvas.graph.getNodeById(shown.closest("[data-node-id]").dataset.nodeId);
    const panel = node && widgetOf(node, shown.dataset.name)?.element;
    if (panel && panel !== shown) shown.replaceWith(panel);
  }
}

addStyles("panel.css");

app.registerExtension({
  name: "weightsmith.panel",
  afterConfigureGraph() {
    requestAnimationFrame(replaceOldPanels); // by then the subgraph that was open is open again
  },
  onNodeOutputsUpdated(outputs) {
    const root = app.rootGraph ?? app.graph;
    for (const graph of [root, ...(root.subgraphs?.values() ?? [])]) {
      for (const node of graph.nodes) {
        outputListeners.get(node)?.(outputs[graph === root ? node.id : `${graph.id}:${node.id}`]);
      }
    }
  },
});
