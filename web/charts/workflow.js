// Fit Workflow: each stage against the card and the RAM, and the formats that would stay on the card.

import { caption, gauge, legend } from "./bars.js";
import { html } from "./dom.js";
import { bytes, counted, fileName, joined, largest } from "./format.js";

const TONES = { "stays on the card": "good", "runs out of RAM": "bad", "may run out of VRAM": "bad" };
const COLOURS = {
  weights: "blue",
  "streamed weights": "blue",
  "working memory": "amber",
  reserve: "grey",
  "other models": "violet",
  "decoded frames": "teal",
};

const tone = (verdict) => TONES[verdict] ?? "warn";
const capitalized = (text) => text[0].toUpperCase() + text.slice(1);
const partsOf = (terms) =>
  Object.entries(terms).map(([name, value]) => ({ name, value, colour: COLOURS[name] }));

export default function workflow(report) {
  const { width, height, frames, batch, stages, verdict } = report;
  const smaller = stages.filter((stage) => stage.uses_card && stage.formats.length);
  return {
    title: joined(
      `${width} × ${height}`,
      frames > 1 && counted(frames, "frame"),
      batch > 1 && `batch of ${batch}`,
    ),
    subtitle: joined(
      report.card ? `${bytes(report.vram_bytes)} VRAM` : "No card",
      `${bytes(report.ram_bytes)} RAM`,
      report.card,
    ),
    verdict: [capitalized(verdict), tone(verdict)],
    panels: {
      Stages: () => [stages.map((each) => stage(each, report)), key(report)],
      Formats: smaller.length > 0 && (() => smaller.sort(byUrgency).map((x) => formats(x, report))),
    },
    notes: report.notes,
  };
}

function onCard(stage, report, weights = stage.weight_bytes) {
  return partsOf({ reserve: report.reserve_bytes, "working memory": stage.working_bytes, weights });
}

function stage(stage, report) {
  const meter = (name, parts, key, capacity) => [
    html("span.muted", name),
    gauge(parts, bytes, capacity, largest(report.stages.map((each) => each[key]))),
    html("span.figure", bytes(stage[key])),
  ];
  const estimate = stage.comfyui_estimate_bytes === stage.working_bytes ? "≈" : "at least";
  const files = stage.files.map((file) =>
    joined(fileName(file.path), file.family, file.held_as, bytes(file.bytes)),
  );
  return html(
    ".option",
    { title: files.join("; ") },
    caption(html("b", capitalized(stage.name)), stage.summary, tone(stage.verdict)),
    html(
      "span.name.muted",
      joined(
        `weights ${bytes(stage.weight_bytes)} (${heldAs(stage)})`,
        `working memory ${estimate} ${bytes(stage.working_bytes)}`,
      ),
    ),
    html(
      ".gauges",
      stage.uses_card &&
        meter("VRAM", onCard(stage, report), "needed_vram_bytes", report.vram_bytes),
      meter("RAM", partsOf(stage.ram_terms), "needed_ram_bytes", report.ram_bytes),
    ),
  );
}

const heldAs = (stage) => [...new Set(stage.files.map((file) => file.held_as))].join(", ");

function key(report) {
  const parts = report.stages.flatMap((stage) => [
    ...(stage.uses_card ? onCard(stage, report) : []),
    ...partsOf(stage.ram_terms),
  ]);
  const used = parts.filter(({ name, value }) => value > 0 && name !== "streamed weights");
  return html(
    ".group",
    legend([...new Map(used.map((part) => [part.name, part])).values()]),
    html(".muted", "Working memory is ComfyUI's own estimate, not a measurement."),
  );
}

const byUrgency = (a, b) => b.streamed_bytes - a.streamed_bytes || b.weight_bytes - a.weight_bytes;

function formats(stage, report) {
  const file = stage.files.reduce((most, each) => (each.bytes > most.bytes ? each : most));
  const others = stage.weight_bytes - file.bytes;
  const row = ({ format, bytes: size, stays_on_card: stays }) => [
    html("span.name", format),
    gauge(onCard(stage, report, size + others), bytes, report.vram_bytes, stage.needed_vram_bytes),
    html("b.figure", bytes(size)),
    stays ? html("span.good", "stays") : html("span.muted", "streams"),
  ];
  const ranking = (listed) => listed.length > 0 && html(".ranking", listed.map(row));
  const usual = stage.formats.filter((each) => !each.include);
  const leaner = stage.formats.filter((each) => each.include);
  const heading = caption(html("b", fileName(file.path)), `${bytes(file.bytes)} now`);
  return html(
    ".group",
    heading,
    ranking(usual),
    leaner.length > 0 && caption(html("b", "With include = modulation"), "less exact"),
    ranking(leaner),
  );
}
