// Shows what a node did, and each of its warnings, on any node of ours that has no chart or picture.

import { app } from "../../scripts/app.js";
import { printable } from "./charts/dom.js";
import { addPanel, element, fitPanel, markStale, textHeight, widgetOf } from "./panel.js";
import { followOutput } from "./results.js";
import { makeRoomFor } from "./room.js";

const MAX_LINES = 20; // more scroll

function show(node, { text = [], warnings = [] }) {
  if (node.widgets?.some(({ isPanel, isRow, name }) => isPanel && !isRow && name !== "error")) {
    return;
  }
  const warned = [...new Set(warnings)];
  const isSaid = (line) => !line.trim() || warned.includes(line);
  const [first, ...rest] = text.flatMap((one) => one.split("\n")).filter((line) => !isSaid(line));
  const lines = [first, ...warned.map((warning) => `⚠ ${warning}`), ...rest].filter(Boolean);
  const paragraphs = lines.map((line) =>
    element("p", { className: line.startsWith("⚠") ? "ws-warning" : "" }, printable(line)),
  );
  const list = element("div", { className: "ws-summary", role: "status" }, ...paragraphs);
  list.tabIndex = -1;
  list.dataset.captureWheel = true;
  makeRoomFor(node, () => {
    if (!contentOf(node)) addPanel(node, "summary", { minHeight: 0, isRow: true });
    fitPanel(node, "summary", textHeight(node, lines, MAX_LINES));
  });
  contentOf(node).replaceChildren(list);
}

const contentOf = (node) => widgetOf(node, "summary")?.element.querySelector(".ws-content");

app.registerExtension({
  name: "weightsmith.summary",
  nodeCreated(node) {
    if (!node.comfyClass?.startsWith("Weightsmith")) return;
    followOutput(
      node,
      (output) => output.text && show(node, output),
      (reason) => contentOf(node) && markStale(contentOf(node), reason),
    );
  },
});
