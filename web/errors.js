// Shows why one of our nodes failed on the node itself, until the next run.

import { api } from "../../scripts/api.js";
import { app } from "../../scripts/app.js";
import { findNode } from "./graph.js";
import { addPanel, element, resizeFor, textHeight } from "./panel.js";
import { isInFront, onRunEvent } from "./results.js";

const MAX_LINES = 10; // a longer message scrolls
const removers = [];

function show(id, type, message) {
  const node = findNode(id);
  if (type?.startsWith("Weightsmith") && node?.type === type) showError(node, message.trim());
}

export function showError(node, text) {
  const findPanel = () => node.widgets?.find((widget) => widget.isPanel && !widget.isRow);
  if (!findPanel()) {
    const [width] = node.size;
    const minHeight = textHeight(node, [text], MAX_LINES);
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
    onRunEvent("execution_error", (detail, run) => {
      clearErrors();
      if (isInFront(run)) show(detail.node_id, detail.node_type, detail.exception_message);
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
