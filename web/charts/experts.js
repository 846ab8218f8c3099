// Layers down, experts across. A cell's strength is its expert's size.

import { legend } from "./bars.js";
import { bytes, counted, joined, largest, whole } from "./format.js";
import { bottomLabel, boxes, leftLabel, plot, roundStep } from "./plot.js";

const MIN_CELL = 5; // pixels; narrower experts are drawn in blocks of 2, 4, 8...
const LABEL_HEIGHT = 18;
const MAX_LAYERS = 10_000; // a config can state any number

export function expertsPanel(report) {
  const rows = layerRows(report);
  const columns = largest(rows.map((row) => row.experts)) || 1;
  const sizes = rows.filter((row) => row.bytes).map(expertBytes);
  const most = largest(sizes);
  const least = sizes.reduce((a, b) => Math.min(a, b), most);
  const range = least === most ? bytes(most) : `${bytes(least)} to ${bytes(most)}`;
  const used = report.experts_per_token;
  const key = [
    used && { name: `${whole(used)} of ${whole(columns)} per token`, colour: "amber" },
    { name: report.experts_per_layer ? `experts of ${range}` : "experts", colour: "violet" },
    rows.some((row) => row.dense) && { name: "no experts", colour: "grey" },
  ];
  const picture = plot({
    label: "Layers by experts",
    hint: "Layers down, experts across. Which are used varies by token.",
    draw: (width, height) => draw(rows, columns, most, [width, height]),
    describe: (x, y) => describe(rows[Math.floor(y * rows.length)], Math.floor(x * columns)),
  });
  return [legend(key.filter(Boolean)), picture];
}

const expertBytes = (row) => row.bytes / (row.experts ?? 1);

/** Put the dense layers between the others, if the model is one stack. */
function layerRows({ expert_layers: layers, num_layers: count }) {
  const byIndex = new Map(layers.map((layer) => [layer.index, layer]));
  const stacks = new Set(layers.map((layer) => layer.name.replace(/\d+$/, "")));
  const isOneStack = stacks.size === 1 && byIndex.size === layers.length;
  if (!isOneStack || count > MAX_LAYERS || layers.some((layer) => layer.index >= count))
    return layers;
  return Array.from({ length: count }, (_, index) => byIndex.get(index) ?? { index, dense: true });
}

function draw(rows, columns, most, [width, height]) {
  const [cell, pitch] = [width / columns, height / rows.length];
  const block = 2 ** Math.max(0, Math.ceil(Math.log2(MIN_CELL / cell)));
  const gap = cell * block > 14 ? 2 : 1;
  const shapes = rows.flatMap((row, at) => {
    const [top, bottom] = [at, at + 1].map((edge) => Math.round(edge * pitch));
    const tall = pitch >= 3 ? bottom - top - (pitch > 9 ? gap : 1) : bottom - top;
    if (!row.experts)
      return boxes([[0, top, width - gap, tall]], row.dense ? "grey" : "violet", 0.5);
    const cells = (from, to) => {
      const list = [];
      for (let start = from, end; start < to; start = end) {
        end = Math.min(to, (Math.floor(start / block) + 1) * block);
        const [left, right] = [start, end].map((edge) => Math.round(edge * cell));
        list.push([left, top, Math.max(1, right - left - gap), tall]);
      }
      return list;
    };
    const used = Math.min(row.experts_per_token ?? 0, row.experts);
    const strength = 0.15 + (0.7 * expertBytes(row)) / (most || 1);
    return [boxes(cells(used, row.experts), "violet", strength), boxes(cells(0, used), "amber")];
  });
  const step = 2 ** Math.max(0, Math.ceil(Math.log2(36 / cell)));
  return [
    shapes,
    layerLabels(rows, pitch),
    Array.from({ length: Math.ceil(columns / step) }, (_, at) => {
      return bottomLabel((at * step + 0.5) * cell, [width, height], whole(at * step));
    }),
  ];
}

/** Label round numbers. A second stack starts again at 0, which then takes the room. */
function layerLabels(rows, pitch) {
  const step = roundStep(Math.max(1, LABEL_HEIGHT / pitch));
  return rows
    .flatMap((row, at) => (row.index % step ? [] : [[(at + 0.5) * pitch, whole(row.index)]]))
    .filter(([y], at, labels) => !(labels[at + 1]?.[0] - y < LABEL_HEIGHT * 0.7))
    .map(([y, text]) => leftLabel(y, text));
}

function describe(row, expert) {
  if (row.dense) return `Layer ${row.index} has no experts`;
  if (!row.experts) return `${row.name}: ${bytes(row.bytes)} of experts`;
  const one = expert < row.experts && `expert ${expert}: ${bytes(expertBytes(row))}`;
  return joined(row.name, one, `${counted(row.experts, "expert")}: ${bytes(row.bytes)}`);
}
