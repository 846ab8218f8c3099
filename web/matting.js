// Gives the matting nodes their pictures.

import { app } from "../../scripts/app.js";
import { PromptEditor } from "./matting/editor.js";
import { MattePreview } from "./matting/preview.js";
import { addStyles } from "./panel.js";

const VIEWS = { WeightsmithPromptEditor: PromptEditor, WeightsmithMatte: MattePreview };

addStyles("matting/matting.css");

app.registerExtension({
  name: "weightsmith.matting",
  nodeCreated(node) {
    if (Object.hasOwn(VIEWS, node.comfyClass)) new VIEWS[node.comfyClass](node);
  },
});
