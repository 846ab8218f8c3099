// Gives each reporting node its chart, drawn from the `report` that /history has too.

import { app } from "../../scripts/app.js";
import adapt from "./charts/adapt.js";
import compare from "./charts/compare.js";
import { html } from "./charts/dom.js";
import fit from "./charts/fit.js";
import inspect from "./charts/inspect.js";
import memory from "./charts/memory.js";
import plan from "./charts/plan.js";
import quantize from "./charts/quantize.js";
import { tabbedView } from "./charts/view.js";
import workflow from "./charts/workflow.js";
import { addPanel, addStyles, markStale } from "./panel.js";
import { followOutput } from "./results.js";

const WIDTH = 460;
const CHARTS = {
  WeightsmithInspect: { chart: inspect, minHeight: 400 },
  WeightsmithCompare: { chart: compare, minHeight: 300 },
  WeightsmithFit: { chart: fit, minHeight: 360 },
  WeightsmithFitWorkflow: { chart: workflow, minHeight: 420 },
  WeightsmithMemoryReport: { chart: memory, minHeight: 150 },
  WeightsmithPlanTraining: { chart: plan, minHeight: 360 },
  WeightsmithQuantize: { chart: quantize, minHeight: 300 },
  WeightsmithAdaptKeys: { chart: adapt, minHeight: 170 },
};

addStyles("charts/charts.css");

app.registerExtension({
  name: "weightsmith.charts",
  nodeCreated(node) {
    if (!Object.hasOwn(CHARTS, node.comfyClass)) return;
    const { chart, minHeight } = CHARTS[node.comfyClass];
    const panel = addPanel(node, "chart", { minHeight, width: WIDTH });
    const choice = {};
    panel.append(html(".ws-chart.empty", "Run the workflow to see the chart."));
    const show = ({ report }) => {
      if (report?.length)
        panel.replaceChildren(scrollable(tabbedView(chart, report.at(-1), choice)));
    };
    followOutput(node, show, (reason) => markStale(panel, reason));
  },
});

/** After a click in the chart the wheel scrolls it. Until then it zooms the graph. */
function scrollable(view) {
  view.tabIndex = -1;
  view.dataset.captureWheel = "true";
  return view;
}
