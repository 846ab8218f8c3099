// Finds nodes, and what feeds them, through reroutes, bypassed nodes and the walls of subgraphs.

import { app } from "../../scripts/app.js";

const BYPASSED = 4;

export const rootGraph = () => app.rootGraph ?? app.graph;

export function allNodes() {
  const root = rootGraph();
  return [root, ...(root.subgraphs?.values() ?? [])].flatMap((graph) => graph.nodes);
}

/** Find a node by an id such as "7", or "3:7" for node 7 inside the subgraph node 3. */
export function findNode(id) {
  const inside = (node, part) => node?.subgraph?.getNodeById(part);
  return String(id).split(":").reduce(inside, { subgraph: rootGraph() });
}

/** Return the `node` and the `slot` that feed an input, or the `value` that a subgraph gives it. */
export function sourceOf(node, name) {
  const seen = new Set();
  const linkInto = (node, slot) => node.graph?.links.get(node.inputs[slot]?.link);
  let { graph } = node;
  let link = linkInto(node, node.findInputSlot(name));
  while (link && !seen.has(link)) {
    seen.add(link);
    const slot = link.origin_slot;
    if (link.originIsIoNode) {
      const hosts = allNodes().filter(({ subgraph }) => subgraph === graph);
      if (hosts.length !== 1) break; // each feeds it something else
      const [host] = hosts;
      [graph, link] = [host.graph, linkInto(host, slot)];
      if (!link) return { value: host.getWidgetFromSlot(host.inputs[slot])?.value };
    } else if (!(node = graph.getNodeById(link.origin_id))) break;
    else if (node.type === "Reroute" || node.mode === BYPASSED) {
      link = linkInto(node, inputBehind(node, slot));
    } else if (node.subgraph) {
      graph = node.subgraph;
      link = graph.links.get(graph.outputs[slot].linkIds[0]);
    } else return { node, slot };
  }
  return null;
}

/** Return the input that an output passes on: the one opposite, or else the first that fits. */
function inputBehind({ type, inputs, outputs }, slot) {
  const fits = (input) => type === "Reroute" || [outputs[slot].type, "*"].includes(input?.type);
  return fits(inputs[slot]) ? slot : inputs.findIndex(fits);
}

/** Return a text that changes with a node's inputs and with all that lies upstream of them. */
export function recipeOf(last) {
  const places = new Map([[last, 0]]);
  const steps = [];
  for (const node of places.keys()) {
    const values = new Map(node.widgets?.filter(isSetting).map((one) => [one.name, one.value]));
    for (const { name } of node.inputs ?? []) {
      const source = sourceOf(node, name);
      if (source?.node) {
        if (!places.has(source.node)) places.set(source.node, places.size);
        values.set(name, [places.get(source.node), source.slot]);
      } else if (source && values.has(name)) values.set(name, source.value);
    }
    steps.push([node.type, ...values]);
  }
  return JSON.stringify(steps);
}

/** A seed that moves on by itself after each run is no change of the user's. */
function isSetting({ serialize, options, value, linkedWidgets }) {
  const moves = typeof value === "number" && linkedWidgets?.some((one) => one.value !== "fixed");
  return serialize !== false && options?.serialize !== false && !moves;
}
