// Inspect: where a model's bytes are, its experts, and its modules.

import { caption, legend, seriesColour, stack } from "./bars.js";
import { html } from "./dom.js";
import { expertsPanel } from "./experts.js";
import { bytes, count, counted, fileName, joined, share, whole } from "./format.js";
import { modulesPanel } from "./modules.js";

const COMPONENT_COLOURS = {
  "routed experts": "violet",
  "shared experts": "pink",
  routers: "pink",
  attention: "amber",
  "linear attention": "amber",
  "feed-forward": "blue",
  "input embedding": "teal",
  "output head": "teal",
  "multi-token prediction": "cyan",
  vision: "lime",
  audio: "brown",
  VAE: "lime",
  "text encoders": "cyan",
};

export default function inspect(report) {
  const { total_params: params, active_params: active, context } = report;
  const cache = report.kv_cache?.[`bytes_at_${context}_tokens`];
  const layers = report.num_layers && counted(report.num_layers, "layer");
  const tokens = context % 1024 ? whole(context) : `${whole(context / 1024)}K`;
  return {
    title: fileName(report.path),
    subtitle: joined(report.architecture, layers, report.format),
    figures: [
      [
        counted(report.tensor_count, "tensor"),
        bytes(report.total_bytes),
        counted(report.total_bytes, "byte"),
      ],
      ["parameters", count(params), params && whole(params)],
      report.moe_layers && ["active per token", count(active), active && whole(active)],
      cache != null && [
        `KV cache at ${tokens}`,
        bytes(cache),
        `One sequence of ${counted(context, "token")}`,
      ],
    ],
    panels: {
      Bytes: () => [components(report), dtypes(report), besideTheWeights(report)],
      Experts: report.expert_layers?.length && (() => expertsPanel(report)),
      Modules: () => modulesPanel(report),
    },
    notes: report.notes,
  };
}

function components({ bytes_by_component: sizes, total_bytes: total }) {
  const rows = Object.entries(sizes).map(([name, value]) => [
    html("span.name", name),
    stack([{ name, value, colour: COMPONENT_COLOURS[name] ?? "grey" }], bytes, total),
    html("b.figure", bytes(value)),
    html("span.figure.muted", share(value, total)),
  ]);
  return html(".ranking", rows);
}

function dtypes({ bytes_by_dtype: sizes, quantization }) {
  const parts = Object.entries(sizes).map(([name, value], index) => {
    return { name, value, colour: seriesColour(index) };
  });
  return html(
    ".group",
    html("h3", "By dtype"),
    stack(parts, bytes),
    legend(parts, bytes),
    quantization.map((scheme) => html(".muted", caption(scheme.name, bytes(scheme.bytes)))),
  );
}

function besideTheWeights({ other_sections: sections }) {
  const rows = sections.map((section) => caption(section.name, bytes(section.bytes)));
  return rows.length > 0 && html(".group", html("h3", "Beside the weights"), rows);
}
