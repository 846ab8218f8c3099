// Plan Training: each stage's memory against the limit, the timeline, and the best layouts.

import { gauge, legend, stack } from "./bars.js";
import { html } from "./dom.js";
import { bytes, count, counted, fileName, joined, largest, share } from "./format.js";
import { microseconds, timelinePanel } from "./timeline.js";
import { copyButton } from "./view.js";

const MEMORY_COLOURS = {
  weights: "blue",
  gradients: "teal",
  optimizer: "violet",
  activations: "amber",
};
const TIME_COLOURS = {
  forward: "blue",
  backward: "teal",
  communication: "pink",
  optimizer: "amber",
};
const MAX_STAGE_HEIGHT = 42; // pixels

const mebibytes = (value) => bytes(value * 2 ** 20);
const label = (layout) => layout.label.replace(/(?<!,) /g, "\u00a0"); // breaks only at commas
const split = (layout) => `layers ${layout.layers.join(", ")}`;

const partsOf = (values, colours) =>
  Object.entries(values).map(([name, value]) => ({ name, value, colour: colours[name] ?? "grey" }));

export default function plan(report) {
  const { plan: chosen, timeline, job, best } = report;
  return {
    title: label(chosen),
    subtitle: joined(
      fileName(report.source),
      report.accelerator
        ? `${job.devices} × ${report.accelerator.name}`
        : counted(job.devices, "device"),
      report.method === "estimate" ? "estimated" : "from a profile",
    ),
    verdict: verdict(report),
    figures: [
      ["per iteration", microseconds(chosen.iteration_us)],
      ["tokens a second", count(chosen.tokens_per_s)],
      ["peak memory", mebibytes(chosen.peak_memory_mib)],
      ["bubble", share(chosen.bubble_us, chosen.iteration_us), "The idle share of an iteration"],
    ],
    panels: {
      "Memory per stage": () => stageMemory(report),
      Timeline: timeline && (() => timelinePanel(timeline)),
      Layouts: best.length > 0 && (() => layouts(report)),
    },
    notes: report.notes,
  };
}

function verdict({ fits, memory_limit_mib: limit, plan: { peak_memory_mib: peak } }) {
  if (!fits)
    return [limit != null && peak > limit ? `${mebibytes(peak - limit)} over` : "No fit", "bad"];
  return limit != null && ["Fits", "good"];
}

function stageMemory({ plan: { stages, peak_memory_mib: peak }, memory_limit_mib: limit }) {
  const rows = stages.map((stage) => [
    html("span", `Stage ${stage.stage}`),
    html("span.figure.muted", counted(stage.layers, "layer")),
    gauge(partsOf(stage.memory_mib, MEMORY_COLOURS), mebibytes, limit, peak),
    html(
      limit != null && stage.peak_memory_mib > limit ? "b.figure.bad" : "b.figure",
      mebibytes(stage.peak_memory_mib),
    ),
  ]);
  const fullest = stages.reduce((a, b) => (b.peak_memory_mib > a.peak_memory_mib ? b : a));
  const heading = stages.length > 1 ? `In stage ${fullest.stage}, the fullest` : "On each device";
  return [
    html(
      ".group",
      html(
        ".caption",
        html("h3", heading),
        limit != null && html("span", `Limit ${mebibytes(limit)}`),
      ),
      legend(partsOf(fullest.memory_mib, MEMORY_COLOURS), mebibytes),
    ),
    html(".stages", { style: { maxHeight: `${stages.length * MAX_STAGE_HEIGHT}px` } }, rows),
  ];
}

function layouts({ best, rejected, megatron_flags: flags, megatron_environment: variables = {} }) {
  const slowest = largest(best.map((layout) => layout.iteration_us));
  const rows = best.map((layout) =>
    html(
      ".group",
      html(
        ".caption",
        html("span", label(layout), " ", layout.pp > 1 && html("span.split.muted", split(layout))),
        html(
          "span.figure",
          html("span.muted", `${mebibytes(layout.peak_memory_mib)} · `),
          html("b", microseconds(layout.iteration_us)),
        ),
      ),
      html(".thin", stack(partsOf(layout.time_us, TIME_COLOURS), microseconds, slowest)),
    ),
  );
  const key = legend(partsOf(best[0].time_us, TIME_COLOURS));
  return [
    html(".summary.wide", key, flags && copyButton("Copy flags", () => flags, flags)),
    Object.entries(variables).map(([name, value]) =>
      html("p.muted", "The flags need ", html("code", `export ${name}=${value}`)),
    ),
    rows,
    rejected && html("p.muted", `Rejected: ${rejected.label}. ${rejected.reason}`),
  ];
}
