// Inspect: where a model's bytes are, its experts, and its modules.

import { caption, legend, seriesColour, stack } from "./bars.js";
import { html } from "./dom.js";
import { expertsPanel } from "./experts.js";
import { bytes, count, counted, fileName, joined, share, significant, whole } from "./format.js";
import { modulesPanel } from "./modules.js";
import { copyButton } from "./view.js";

const LANGUAGE_MODEL = "language model";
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
  const isLanguageModel = report.kind === LANGUAGE_MODEL;
  const metadata = Object.entries(report.metadata ?? {});
  return {
    title: fileName(report.path),
    subtitle: joined(report.kind, report.family ?? report.architecture, layers, report.format),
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
      About: !isLanguageModel && report.folder && (() => about(report)),
      Bytes: () => [components(report), dtypes(report), besideTheWeights(report)],
      Experts: report.expert_layers?.length && (() => expertsPanel(report)),
      Modules: () => modulesPanel(report),
      Metadata: metadata.length > 0 && (() => header(metadata, report.metadata_count)),
    },
    notes: report.notes,
  };
}

/** Names and texts in two columns. A row without a text is left out. */
function facts(rows) {
  const cells = rows
    .filter(([, text]) => text)
    .map(([name, text]) => [html("span.muted", name), html("span", text)]);
  return html(".facts", cells);
}

function about({ kind, family, family_source: source, folder, loader, lora }) {
  const rows = [
    ["Kind", lora?.kinds.join(", ") || kind],
    ["Family", family && `${family}, going by ${source}`],
    ["Folder", `models/${folder}`],
    ["Loader", loader],
  ];
  if (!lora) return facts(rows);
  const words = lora.trigger_words.join(", ");
  const inEncoders = lora.text_encoder_layers > 0 && `${lora.text_encoder_layers} in text encoders`;
  return facts([
    ...rows,
    ["Base model", lora.base_model],
    ["Rank", span(lora.ranks)],
    ["Alpha", span(lora.alphas)],
    ["Layers", joined(whole(lora.layers), inEncoders)],
    ["Trigger words", words && html(".summary", words, copyButton("Copy", () => words))],
    ["Top tags", lora.tags.map(({ tag, count }) => `${tag} (${whole(count)})`).join(", ")],
  ]);
}

const span = (sorted) =>
  [...new Set([sorted[0], sorted.at(-1)])].filter((x) => x != null).map(significant).join(" to ");

function header(entries, total) {
  const hidden = total - entries.length;
  const rows = entries.map(([key, value]) => [key, value || " "]);
  return [facts(rows), hidden > 0 && html(".muted", `and ${whole(hidden)} more`)];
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
