// The tree of modules, to fold and filter.

import { stack } from "./bars.js";
import { html } from "./dom.js";
import { bytes, count, counted, joined, share, whole } from "./format.js";
import { LongList } from "./list.js";
import { ModuleTree } from "./tree.js";

const INDENT = 11; // pixels

export function modulesPanel({ modules, total_bytes: total }) {
  const tree = new ModuleTree(modules);
  const list = new LongList(
    (item, index) => row(item, total, () => toggle(item, index)),
    tree.rows(),
  );
  const summary = html("span.found.muted", { role: "status" });

  function toggle({ node }, index) {
    node.isOpen = !node.isOpen;
    list.show(tree.rows());
    list.focus(index);
  }

  function filter(text) {
    tree.filter(text);
    const { found } = tree;
    summary.textContent = found ? `${counted(found.tensors, "tensor")}, ${bytes(found.bytes)}` : "";
    list.element.scrollTop = 0;
    list.show(tree.rows());
  }

  const field = html("input", {
    type: "search",
    placeholder: "Filter by name or dtype",
    "aria-label": "Filter the modules",
    spellcheck: false,
    input: () => filter(field.value),
  });
  const titles = html(
    ".row.titles",
    html("span.name", "Module"),
    html("span.figure.params", "Params"),
    html("span.figure.size", "Size each"),
    html("span.figure.part", "Share"),
  );
  return [html(".filter", field, summary), html(".table", titles, list.element)];
}

function row({ node, label, repeats, depth }, total, toggle) {
  const isBranch = node.children.length > 0;
  const kind = !isBranch && `${node.dtype} ${node.shape.join("×")}`;
  const all = { name: "All of them", value: node.bytes * node.copies, colour: "blue" };
  return html(
    isBranch ? "button.row" : ".row",
    isBranch && { click: toggle, "aria-expanded": node.isOpen },
    { title: joined(path(node), kind, `${share(all.value, total)} of the model`) },
    html("i.twisty", { style: { marginLeft: `${depth * INDENT}px` } }),
    html(
      "span.name.module",
      html(
        "span.name",
        label || "(itself)",
        repeats > 1 && html("span.repeats", `×${whole(repeats)}`),
      ),
      kind && html("span.kind", kind),
    ),
    html("span.figure.params.muted", node.params == null ? "?" : count(node.params)),
    html("span.figure.size", bytes(node.bytes)),
    html("span.part", stack([all], bytes, total)),
  );
}

const path = (node) => (node.parent ? `${path(node.parent)}.${node.name}` : node.name);
