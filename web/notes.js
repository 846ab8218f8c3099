// Makes a template's note readable with the whole graph in view, where ComfyUI would hide its text.

import { app } from "../../scripts/app.js";

app.registerExtension({
  name: "weightsmith.notes",
  loadedGraphNode(node) {
    const text = node.properties?.weightsmith_note && node.widgets?.[0];
    if (!text?.element) return;
    text.options.hideOnZoom = false;
    text.element.style.setProperty("--comfy-textarea-font-size", "17px");
  },
});
