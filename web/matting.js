// Gives the matting nodes their pictures and buttons.

import { app } from "../../scripts/app.js";
import { allNodes } from "./graph.js";
import { Download } from "./matting/download.js";
import { PromptEditor } from "./matting/editor.js";
import { MattePreview } from "./matting/preview.js";
import { LOADERS } from "./matting/upstream.js";
import { addStyles, after, widgetOf } from "./panel.js";

const editors = new WeakMap();
const ADDITIONS = {
  WeightsmithPromptEditor: (node) => editors.set(node, new PromptEditor(node)),
  WeightsmithMatte: (node) => new MattePreview(node),
  WeightsmithLoadSegmenter: (node) => new Download(node, "segmenters"),
  WeightsmithLoadMattingModel: (node) => new Download(node, "SDMatte"),
  ...Object.fromEntries(LOADERS.map((type) => [type, tellEditors])),
};

/** An editor that is out of sight does not look for a new photo by itself. */
function tellEditors(loader) {
  after(widgetOf(loader, "image"), "callback", () => {
    for (const node of allNodes()) editors.get(node)?.onFileChosen();
  });
}

addStyles("matting/matting.css");

app.registerExtension({
  name: "weightsmith.matting",
  nodeCreated(node) {
    if (Object.hasOwn(ADDITIONS, node.comfyClass)) ADDITIONS[node.comfyClass](node);
  },
});
