// Folds our rare options away under the canvas renderer, as the Vue renderer does by itself.

import { app } from "../../scripts/app.js";
import { isLinked, resizeFor } from "./panel.js";

const ALWAYS_SHOWN = "Comfy.Node.AlwaysShowAdvancedWidgets";
const isAlwaysShown = () => app.extensionManager.setting.get(ALWAYS_SHOWN);

function fold(node, options) {
  const isFolded = (widget) =>
    widget.advanced && !node.showAdvanced && !isAlwaysShown() && !isLinked(node, widget.name);
  const toggle = addToggle(node, options, isFolded);
  const isShown = (widget) =>
    !widget.hidden && !isFolded(widget) && !(widget === toggle && isAlwaysShown());
  for (const option of options) option.advanced = true;

  // LiteGraph alone would hide an option that is linked, and leave a gap for each that it hides.
  node.isWidgetVisible = (widget) => !node.collapsed && isShown(widget);
  node.getLayoutWidgets = () => {
    for (const option of options.filter(isFolded)) option.y = toggle.y; // and so is its socket
    return node.widgets.filter(isShown);
  };
  node.toggleAdvanced = () => resizeFor(node, () => (node.showAdvanced = !node.showAdvanced));
}

/** Add the button below the options. It counts those that are out of sight but in effect. */
function addToggle(node, options, isFolded) {
  const defaults = options.map((option) => option.value);
  const toggle = node.addWidget("button", "advanced", null, () => node.toggleAdvanced(), {
    serialize: false,
    canvasOnly: true,
  });
  toggle.serialize = false;
  node.widgets.sort((a, b) => Boolean(a.isPanel) - Boolean(b.isPanel));
  const label = () => {
    const changed = options.filter((option, i) => isFolded(option) && option.value !== defaults[i]);
    const count = changed.length ? ` (${changed.length} changed)` : "";
    return node.showAdvanced ? "Hide advanced" : `Show advanced${count}`;
  };
  return Object.defineProperty(toggle, "label", { get: label, set() {} });
}

app.registerExtension({
  name: "weightsmith.advanced",
  nodeCreated(node) {
    if (!node.comfyClass?.startsWith("Weightsmith") || !node.getLayoutWidgets) return;
    const options = node.widgets?.filter((widget) => widget.options?.advanced);
    if (options?.length) resizeFor(node, () => fold(node, options));
  },
});
