// Fit: what a device would hold against what it has, and the same for each way to make it fit.

import { caption, gauge, legend } from "./bars.js";
import { html } from "./dom.js";
import { bytes, counted, fileName, joined } from "./format.js";
import { copyButton } from "./view.js";

const TERM_COLOURS = {
  "routed experts": "violet",
  "KV cache": "amber",
  "recurrent state": "amber",
  "compute buffer": "green",
  reserve: "grey",
};

export default function fit(report) {
  const hasCache = report.terms.some((term) => term.name === "KV cache" && term.bytes);
  return {
    title: fileName(report.path),
    subtitle:
      hasCache && joined(counted(report.context, "token"), `KV cache in ${report.kv_dtype}`),
    verdict: verdict(report),
    panels: {
      Memory: () => [terms(report), flags(report), options(report, true), options(report, false)],
    },
    notes: report.notes,
  };
}

function verdict({ fits, unknown, needed_bytes: needed, capacity_bytes: capacity }) {
  const margin = bytes(Math.abs(capacity - needed));
  if (!unknown) return fits ? [`Fits, ${margin} spare`, "good"] : [`${margin} over`, "bad"];
  return fits ? [`Weights leave ${margin}`, "warn"] : [`Weights ${margin} over`, "bad"];
}

function flags({ flags: text }) {
  if (!text) return null;
  const copy = copyButton("Copy flags", () => text, text);
  return html(".option", html(".summary", html("span", "In llama.cpp"), copy), html("code", text));
}

function terms(report) {
  const { gpus, tensor_parallel: devices, capacity_bytes: capacity } = report;
  // A model with no cache at all has that term too, without a size.
  const shown = report.terms.filter(
    ({ name, bytes: value }) => value != null || name === (report.unknown ?? name),
  );
  const parts = shown.map(({ name, bytes: value, exact }) => {
    const colour = TERM_COLOURS[name] ?? "blue";
    return { name, value, colour, estimate: !exact && value != null };
  });
  const isByLayer = report.terms.some((term) => term.name === "compute buffer");
  const which = isByLayer ? "Fullest" : "Each";
  const place = !gpus ? "RAM" : devices > 1 ? `${which} of ${devices} GPUs` : "GPU";
  return html(
    ".group.device",
    caption(place, `${bytes(report.needed_bytes)} of ${bytes(capacity)}`),
    gauge(parts, bytes, capacity),
    legend(parts, bytes),
  );
}

function options(report, fits) {
  const listed = report.options.filter((option) => option.fits === fits);
  const subject = report.unknown ? "The weights" : "It";
  const heading = html("h3", `${subject} would ${fits ? "fit" : "still not fit"} with`);
  return (
    listed.length > 0 &&
    html(
      ".options",
      heading,
      listed.map((x) => option(x, report)),
    )
  );
}

function option({ summary, fits, flags, device_bytes: held, ram_bytes: inRam }, report) {
  const reserve = report.terms.find((term) => term.name === "reserve").bytes;
  const meter = (name, value, capacity) => {
    const colour = value > capacity ? "red" : "green";
    return html(
      ".meter",
      html("span.muted", name),
      gauge([{ name, value, colour }], bytes, capacity),
      html("span.figure", bytes(value)),
    );
  };
  return html(
    ".option",
    html(
      ".summary",
      html("span", summary),
      fits && flags && copyButton("Copy flags", () => flags, flags),
    ),
    html(
      ".meters",
      meter(report.gpus ? "GPU" : "RAM", held + reserve, report.capacity_bytes),
      inRam != null && meter("RAM", inRam, report.ram_bytes),
    ),
    fits && flags && html("code", flags),
  );
}
