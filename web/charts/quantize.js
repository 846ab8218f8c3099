// Quantize: each layer's relative error, in the model's order and worst first.

import { stack } from "./bars.js";
import { html, svg } from "./dom.js";
import { bytes, counted, significant, whole } from "./format.js";
import { LongList, tensorName } from "./list.js";
import { boxes, bottomLabel, leftLabel, plot, ticks } from "./plot.js";

const OUTLIER = 1.5; // times the median
const HEADROOM = 1.1;

export const percent = (error) => `${significant(100 * error)}%`;
const inType = ({ type }) => (type ? `, as ${type}` : ""); // only a GGUF's layers have their own

export default function quantize(report) {
  const { layers, plain_bytes: before, quantized_bytes: after } = report;
  const kept = Object.entries(report.kept);
  return {
    title: report.format,
    subtitle: report.scheme,
    figures: [
      [`from ${bytes(before)}`, bytes(after)],
      ["weights", whole(layers.length)],
      ["median error", percent(medianError(layers))],
      ["worst error", percent(layers[0]?.relative_error ?? 0), layers[0]?.name],
    ],
    panels: {
      ...errorPanels(layers),
      [`Kept (${whole(kept.length)})`]: kept.length && (() => new LongList(keptRow, kept).element),
    },
    notes: report.notes,
  };
}

/** `layers` are {name, relative_error}, worst first. */
export function errorPanels(layers) {
  const [median, worst] = [medianError(layers), layers[0]?.relative_error ?? 0];
  const colourOf = (error) => (error > OUTLIER * median ? "amber" : "blue");
  return {
    "Error per layer": () => columns(layers, worst * HEADROOM || 0.01, colourOf),
    "Worst first": () => new LongList((layer) => ranked(layer, worst, colourOf), layers).element,
  };
}

function medianError(layers) {
  const middle = (layers.length - 1) / 2;
  const [low, high] = [Math.floor(middle), Math.ceil(middle)].map((at) => layers[at]);
  return layers.length && (low.relative_error + high.relative_error) / 2;
}

function columns(layers, top, colourOf) {
  const { compare } = new Intl.Collator("en", { numeric: true });
  const ordered = [...layers].sort((a, b) => compare(a.name, b.name));
  let shown = [];
  const draw = (width, height) => {
    shown = worstOfEach(ordered, Math.floor(width));
    const pitch = width / shown.length;
    const gap = pitch >= 3 ? Math.max(1, pitch / 6) : 0;
    const y = (error) => height * (1 - error / top);
    const bars = (colour) =>
      shown.flatMap(({ relative_error: error }, at) => {
        const box = [at * pitch + gap / 2, y(error), pitch - gap, height - y(error)];
        return colourOf(error) === colour ? [box] : [];
      });
    return [
      ticks(top, (top * 24) / height).flatMap((error) => [
        svg("line", { x2: width, y1: y(error), y2: y(error) }),
        leftLabel(y(error), percent(error)),
      ]),
      ["blue", "amber"].map((colour) => boxes(bars(colour), colour)),
      bottomLabel(width / 2, [width, height], `${counted(layers.length, "weight")}, by name`),
    ];
  };
  const describe = (x) => {
    const layer = shown[Math.floor(x * shown.length)];
    return layer && `${percent(layer.relative_error)} in ${layer.name}${inType(layer)}`;
  };
  const hint = `Relative error. Amber is over ${OUTLIER} times the median.`;
  return plot({ label: "Error per layer", hint, draw, describe });
}

/** Where there are more layers than columns, each shows its worst, so that no outlier is lost. */
function worstOfEach(layers, columns) {
  const count = Math.min(columns, layers.length);
  const worst = [];
  layers.forEach((layer, index) => {
    const at = Math.floor((index * count) / layers.length);
    if (!worst[at] || layer.relative_error > worst[at].relative_error) worst[at] = layer;
  });
  return worst;
}

function ranked({ name, relative_error: value, type }, worst, colourOf) {
  const bar = stack([{ name, value, colour: colourOf(value) }], percent, worst);
  return html(
    ".row",
    tensorName(name),
    type && html("span.figure.muted", type),
    html("span.part", bar),
    html("b.figure.params", percent(value)),
  );
}

const keptRow = ([name, reason]) =>
  html(".row", tensorName(name), html("span.figure.muted", reason));
