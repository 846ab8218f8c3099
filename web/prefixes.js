// Fills in %date:yyyy-MM-dd% and %Node.widget% in a file name's prefix, as Save Image does.

import { app } from "../../scripts/app.js";
import { applyTextReplacements } from "../../scripts/utils.js";
import { widgetOf } from "./panel.js";

app.registerExtension({
  name: "weightsmith.prefixes",
  nodeCreated(node) {
    const prefix = node.comfyClass?.startsWith("Weightsmith") && widgetOf(node, "filename_prefix");
    if (prefix) prefix.serializeValue = () => applyTextReplacements(app, prefix.value);
  },
});
