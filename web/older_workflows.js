// Opens workflows from the first ComfyUI-SDMatte, in which a loader fed SDMatteApply. ComfyUI's own
// replacement goes by a node's id alone, and the later SDMatteApply has the same one.

import { app } from "../../scripts/app.js";

const LOADER = "SDMatteModelLoader";

function replace(node) {
  if (node.type === LOADER) node.type = `WeightsmithFor${LOADER}`;
  if (node.type !== "SDMatteApply" || !node.inputs?.some(({ name }) => name === "sdmatte_model")) {
    return;
  }
  node.type = "WeightsmithForSDMatteApplyWithLoader";
  // The very first had no output_mode, mask_refine and trimap_constraint before force_cpu.
  if (node.widgets_values?.length <= 3) node.widgets_values.splice(2, 0, "alpha_only", true, 0.8);
}

app.registerExtension({
  name: "weightsmith.olderWorkflows",
  beforeConfigureGraph(workflow) {
    if (LOADER in LiteGraph.registered_node_types) return;
    for (const graph of [workflow, ...(workflow.definitions?.subgraphs ?? [])]) {
      graph.nodes?.forEach(replace);
    }
  },
});
