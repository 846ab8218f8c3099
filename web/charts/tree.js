// Which modules are open, and which match a filter. Numbered modules that are alike arrive folded
// into one, such as "3-60", and a number in a filter finds the one that holds it.

import { sum } from "./format.js";

const NUMBERED = /^(.*?)(\d+(?:[-,]\d+)*)$/;
const NONE = [];
const FIRST_ROWS = 14; // a node's worth
const MAX_OPENED_ROWS = 800_000; // Firefox caps an element at 17.9 million pixels

export class ModuleTree {
  #roots;
  /** The tensors and bytes that the filter found, repeats included; null without one. */
  found = null;

  constructor(modules) {
    this.#roots = modules.map((module) => branch(module, null));
    this.filter("");
  }

  /** The visible rows. A module with one child shares its row, as in "lm_head.weight". */
  rows() {
    const rows = [];
    const visit = (first, depth) => {
      let node = first;
      let { name: label, repeats } = first;
      while (node.children.length === 1 && Math.min(repeats, node.children[0].repeats) === 1) {
        node = node.children[0];
        label += `.${node.name}`;
        repeats *= node.repeats;
      }
      rows.push({ node, label, repeats, depth });
      if (!node.isOpen) return;
      for (const child of node.children) if (child.isShown) visit(child, depth + 1);
    };
    for (const root of this.#roots) if (root.isShown) visit(root, 0);
    return rows.slice(0, MAX_OPENED_ROWS);
  }

  /** Keep what has every word in its dotted name, or as its dtype, and open the way to it. */
  filter(text) {
    const words = text.toLowerCase().split(/\s+/).filter(Boolean);
    const found = { tensors: 0, bytes: 0 };
    const patterns = words.map((word) => {
      return {
        word,
        levels: word.replace(/(.)\.$/, "$1").split("."),
        endsLevel: word.endsWith("."),
      };
    });
    for (const root of this.#roots) search(root, patterns, [], found);
    this.found = words.length ? found : null;
    if (!words.length) this.#openHeaviest();
  }

  /** Open the way to where most bytes are, as far as fits in view. */
  #openHeaviest() {
    let [nodes, rows] = [this.#roots, this.#roots.length];
    while (nodes.length) {
      const node = nodes.reduce((a, b) => (b.bytes * b.copies > a.bytes * a.copies ? b : a));
      nodes = node.children;
      rows += nodes.length > 1 ? nodes.length : 0;
      if (rows > FIRST_ROWS && this.rows().length > 1) return;
      node.isOpen = true;
    }
  }
}

function branch(module, parent) {
  const { name, repeats, params, bytes, dtype, shape } = module;
  const copies = repeats * (parent?.copies ?? 1);
  const node = {
    name,
    repeats,
    copies,
    params,
    bytes,
    dtype,
    shape,
    parent,
    key: name.toLowerCase(),
    dtypeKey: dtype?.toLowerCase(),
    isShown: true,
    isOpen: false,
  };
  node.children = (module.children ?? []).map((child) => branch(child, node));
  node.tensors = module.children ? sum(node.children.map((x) => x.tensors * x.repeats)) : 1;
  return node;
}

/** `named` are the folded modules above, of which the filter names just one. */
function search(node, patterns, named, found) {
  for (const pattern of patterns) {
    const more = node.dtypeKey === pattern.word ? NONE : matchEnd(node, pattern);
    if (!more) continue;
    if (more.length) named = [...new Set([...named, ...more])];
    patterns = patterns.length > 1 ? patterns.filter((other) => other !== pattern) : NONE;
  }
  if (!patterns.length) {
    const copies = named.reduce((count, folded) => count / folded.repeats, node.copies);
    found.tensors += copies * node.tensors;
    found.bytes += copies * node.bytes;
    return showFolded(node);
  }
  node.isShown = false;
  for (const child of node.children) {
    search(child, patterns, named, found);
    node.isShown ||= child.isShown;
  }
  node.isOpen = node.isShown;
}

function showFolded(node) {
  node.isShown = true;
  node.isOpen = false;
  node.children.forEach(showFolded);
}

/** If the path to `node` ends in `levels`, return the folded modules that their numbers name. */
function matchEnd(node, { levels, endsLevel }) {
  let named = NONE;
  for (let at = levels.length - 1; at >= 0; at--, node = node.parent) {
    if (!node) return null;
    if (node.repeats > 1 && holds(node.key, levels[at])) named = [...named, node];
    else if (!fits(node.key, levels[at], at === 0, at === levels.length - 1 && !endsLevel))
      return null;
  }
  return named;
}

function fits(key, level, mayStartLate, mayEndEarly) {
  if (isDigit(level.at(-1)) && isDigit(key[0])) return key === level; // layer 1 is not layer 17
  if (mayStartLate) return mayEndEarly ? key.includes(level) : key.endsWith(level);
  return mayEndEarly ? key.startsWith(level) : key === level;
}

const isDigit = (char) => char >= "0" && char <= "9";

/** Tell whether "0-2,5" holds "5", or "expert_0-7" holds "expert_3". */
function holds(key, level) {
  const [, stem, ranges] = NUMBERED.exec(key) ?? [];
  const [, wanted, number] = /^(.*?)(\d+)$/.exec(level) ?? [];
  if (!ranges || !number || stem !== wanted) return false;
  return ranges.split(",").some((range) => {
    const [first, last = first] = range.split("-").map(Number);
    return first <= Number(number) && Number(number) <= last;
  });
}
