// Keeps each node's last result, and knows whether it still holds. ComfyUI's own record goes by a
// node's id alone, and so hands a result to whichever node has that id in the tab in front.

import { api } from "../../scripts/api.js";
import { app } from "../../scripts/app.js";
import { allNodes, findNode, recipeOf, rootGraph } from "./graph.js";

export const NOT_REACHED = "Out of date: the last run did not get here";
const CHANGED = "Out of date: an input has changed";
const MAX_REMEMBERED = 200;

const followers = new WeakMap();
/** For each tab, its `results` by `keyOf`, and the number of its last run that has `ended`. */
const tabs = new WeakMap();
/** By prompt id, until they end. */
const runs = new Map();
/** By recipe. ComfyUI sends a cached result again only for an output node. */
const remembered = new Map();
let runCount = 0;
let submitted = Promise.resolve();

const frontTab = () => app.extensionManager?.workflow.activeWorkflow?.changeTracker;
const keyOf = (node, graph = node.graph) => `${graph.id} ${node.id} ${node.type}`;

/**
 * Call `show` with the node's `ui` after a run, and when a tab or an undo brings it back. Call
 * `mark` with the reason why that is out of date, or with null.
 */
export function followOutput(node, show, mark) {
  let shown;
  const follow = (output, reason) => {
    if (output !== shown) show((shown = output));
    mark(reason);
  };
  followers.set(node, [...(followers.get(node) ?? []), follow]);
}

/** Call `listener` with the details of an event, and its run, which may be another client's. */
export function onRunEvent(type, listener) {
  api.addEventListener(type, async ({ detail }) => {
    await submitted; // a short run is over before the server has told us its id
    listener(detail, runs.get(detail?.prompt_id));
    refresh();
  });
}

export const isInFront = (run) => !run || run.tab === tabs.get(frontTab());

function refresh() {
  const tab = tabs.get(frontTab());
  for (const node of tab ? allNodes().filter((node) => followers.has(node)) : []) {
    const { output, number, recipe } = tab.results.get(keyOf(node)) ?? {};
    if (!output) continue;
    const reason = number < tab.ended ? NOT_REACHED : recipe === recipeOf(node) ? null : CHANGED;
    for (const follow of followers.get(node)) follow(output, reason);
  }
}

/** Note which of our nodes a prompt's ids stand for, and their inputs, as they are now. */
function beginRun(ids) {
  if (!tabs.has(frontTab())) tabs.set(frontTab(), { results: new Map(), ended: 0 });
  const run = { tab: tabs.get(frontTab()), number: ++runCount, nodes: new Map() };
  for (const id of ids) {
    const node = findNode(id);
    if (followers.has(node)) run.nodes.set(String(id), stepOf(run.tab, node));
  }
  return run;
}

function stepOf({ results }, node) {
  if (!results.has(keyOf(node))) results.set(keyOf(node), {});
  const isOutput = node.constructor.nodeData?.output_node;
  return { result: results.get(keyOf(node)), recipe: recipeOf(node), isOutput };
}

function record({ number }, { result, recipe, isOutput }, output) {
  Object.assign(result, { output, number, recipe });
  if (isOutput) return;
  remembered.delete(recipe);
  remembered.set(recipe, output);
  if (remembered.size > MAX_REMEMBERED) remembered.delete(remembered.keys().next().value);
}

function endRun(run) {
  if (run) run.tab.ended = Math.max(run.tab.ended, run.number);
}

function watchRuns() {
  const queuePrompt = api.queuePrompt; // no event tells of a refusal
  api.queuePrompt = function (number, prompt, ...rest) {
    const run = beginRun(Object.keys(prompt.output));
    const answer = queuePrompt.call(this, number, prompt, ...rest);
    const noted = answer.then(
      ({ prompt_id }) => runs.set(prompt_id, run),
      () => (endRun(run), refresh()),
    );
    submitted = submitted.then(() => noted);
    return answer;
  };
  onRunEvent("executed", ({ node, display_node, output }, own) => {
    const id = String(display_node ?? node);
    const run = own ?? beginRun([id]);
    if (output && run.nodes.has(id)) record(run, run.nodes.get(id), output);
  });
  onRunEvent("execution_cached", ({ nodes }, run) => {
    for (const step of nodes.map((id) => run?.nodes.get(id)).filter(Boolean)) {
      const { result, recipe } = step;
      const output = remembered.get(recipe) ?? (result.recipe === recipe && result.output);
      if (output) record(run, step, output);
    }
  });
  for (const type of ["execution_success", "execution_error", "execution_interrupted"]) {
    onRunEvent(type, ({ prompt_id }, run) => {
      endRun(run);
      setTimeout(() => runs.delete(prompt_id)); // after the event's other listeners
    });
  }
  onRunEvent("reconnecting", () => runs.forEach(endRun)); // a server that dies sends no error
}

/** The nodes of a new subgraph are copies, which share the results of those that they replace. */
function moveResults({ detail: { subgraphNode: host } }) {
  const results = tabs.get(frontTab())?.results;
  for (const node of host.subgraph.nodes) {
    const result = results?.get(keyOf(node, host.graph));
    if (result) results.set(keyOf(node), result);
  }
  refresh();
}

/** A workflow that is opened from the list of jobs comes with its outputs. */
function adopt(outputs) {
  const run = beginRun([]);
  for (const node of allNodes().filter((node) => followers.has(node))) {
    const output = outputs[node.graph === rootGraph() ? node.id : `${node.graph.id}:${node.id}`];
    if (output) record(run, { ...stepOf(run.tab, node), isOutput: true }, output);
  }
}

app.registerExtension({
  name: "weightsmith.results",
  setup() {
    watchRuns();
    api.addEventListener("graphChanged", refresh);
    document.addEventListener("subgraph-converted", moveResults);
  },
  onNodeOutputsUpdated(outputs) {
    if (frontTab() && !tabs.has(frontTab()) && Object.keys(outputs).length) adopt(outputs);
    refresh();
  },
});
