// An area of a node that we draw ourselves, the same under both node renderers.

import { app } from "../../scripts/app.js";

const MARGIN = 8;
const LINE_HEIGHT = 17;
const CHARACTER_WIDTH = 7; // generous, since lines break between words
let panelCount = 0;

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
  panel.style.minHeight = `${minHeight}px`;
  const height = () => parseFloat(panel.style.minHeight) + 2 * MARGIN;
  // An undo makes all nodes anew. The Vue renderer would keep the old node's element on show for a
  // widget of the same name and type, so no two panels have one type.
  const widget = node.addDOMWidget(name, `weightsmith-${++panelCount}`, panel, {
    serialize: false,
    hideInPanel: true, // the side panel would show a blank, and give ours its own width
    hideOnZoom: false,
    margin: MARGIN,
    getMinHeight: height,
    getMaxHeight: () => (isRow ? height() : undefined),
  });
  Object.assign(widget, { serialize: false, isPanel: true, isRow });
  fitPanel(node, name, minHeight, width);
  passGesturesOn(panel);
  return content;
}

/** Set a panel's least height. The node grows if it must, and never shrinks. */
export function fitPanel(node, name, minHeight, width = 0) {
  widgetOf(node, name).element.style.minHeight = `${minHeight}px`;
  node.setSize([Math.max(node.size[0], width), Math.max(node.size[1], node.computeSize()[1])]);
  node.setDirtyCanvas(true, true);
}

/** Estimate the height that some paragraphs take in a node's panel. */
export function textHeight(node, paragraphs, maxLines) {
  const linesOf = ({ length }) => Math.ceil((length * CHARACTER_WIDTH) / (node.size[0] - 40));
  const lines = paragraphs.reduce((total, text) => total + linesOf(text), 0);
  return Math.min(lines, maxLines) * LINE_HEIGHT + 18;
}

/** Grey out what `addPanel` returned, under a label that gives the reason. Null takes that back. */
export function markStale(content, reason) {
  const label = content.parentNode.querySelector(".ws-stale");
  if ((label?.textContent ?? null) === reason) return;
  label?.remove();
  if (reason) content.after(element("p", { className: "ws-stale" }, reason));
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

addStyles("panel.css");
