// Shows why one of our nodes failed on the node itself, until the next run.

import { api } from "../../scripts/api.js";
import { app } from "../../scripts/app.js";
import { addPanel, element, resizeFor } from "./panel.js";

const LINE_HEIGHT = 17;
const CHARACTER_WIDTH = 7; // generous, since lines break between words
const MAX_LINES = 10; // a longer message scrolls
const removers = [];

/** Find a node by an id such as "7", or "3:7" for node 7 inside the subgraph node 3. */
function findNode(id) {
  const inside = (node, part) => node?.subgraph?.getNodeById(part);
  return String(id).split(":").reduce(inside, { subgraph: app.rootGraph ?? app.graph });
}

function show(id, type, message) {
  const node = findNode(id);
  if (type?.startsWith("Weightsmith") && node?.type === type) showError(node, message.trim());
}

export function showError(node, text) {
  const findPanel = () => node.widgets?.find((widget) => widget.isPanel && !widget.isRow);
  if (!findPanel()) {
    const [width] = node.size;
    const lines = Math.ceil((text.length * CHARACTER_WIDTH) / (width - 40));
    const minHeight = Math.min(lines, MAX_LINES) * LINE_HEIGHT + 18;
    resizeFor(node, () => addPanel(node, "error", { minHeight, width }));
    const widget = findPanel();
    removers.push(() => resizeFor(node, () => node.ensureWidgetRemoved(widget)));
  }
  const banner = element("p", { className: "ws-error", role: "alert" }, text);
  findPanel().element.firstChild.prepend(banner);
  removers.push(() => banner.remove());
  node.setDirtyCanvas(true, true);
}

/** Show what `validate_inputs` said. ComfyUI repeats it for each input, after the input's name. */
function showRefusals(response) {
  for (const [id, { class_type, errors }] of Object.entries(response?.node_errors ?? {})) {
    const refusal = errors?.find((error) => error.type === "custom_validation_failed");
    if (refusal) show(id, class_type, refusal.details.replace(/^\S+ - /, ""));
  }
}

export function clearErrors() {
  for (const remove of removers.splice(0)) remove();
}

app.registerExtension({
  name: "weightsmith.errors",
  setup() {
    api.addEventListener("execution_error", ({ detail }) => {
      clearErrors();
      show(detail.node_id, detail.node_type, detail.exception_message);
    });
    const queuePrompt = api.queuePrompt; // no event tells of a refusal
    api.queuePrompt = async function (...values) {
      clearErrors();
      try {
        const response = await queuePrompt.apply(this, values);
        showRefusals(response);
        return response;
      } catch (error) {
        showRefusals(error.response);
        throw error;
      }
    };
  },
});
