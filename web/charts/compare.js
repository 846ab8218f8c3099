// Compare: the verdict, each tensor's relative error, and whatever has no partner or is not finite.

import { html } from "./dom.js";
import { bytes, fileName, joined, whole } from "./format.js";
import { LongList, tensorName } from "./list.js";
import { errorPanels, percent } from "./quantize.js";

const VERDICTS = {
  identical: ["Identical", "good"],
  same: ["Same up to precision", "good"],
  "fine-tune": ["Like a fine-tune", "warn"],
  partial: ["Same in part", "warn"],
  different: ["Different", "bad"],
  damaged: ["Damaged", "bad"],
  finite: ["All finite", "good"],
  "not-finite": ["Not finite", "bad"],
};

const shape = (sides) => `[${sides.join(", ")}]`;

export default function compare(report) {
  const { a, b, pairs, not_finite: notFinite, relative_error: total } = report;
  const files = b ? [a, b] : [a];
  const changed = pairs.filter((pair) => pair.changed_values);
  const layers = changed
    .map(layerOf)
    .filter((layer) => layer.relative_error)
    .sort((x, y) => y.relative_error - x.relative_error);
  const misshapen = pairs.filter((pair) => shape(pair.a.shape) !== shape(pair.b.shape));
  const renamed = pairs.filter((pair) => pair.a.name !== pair.b.name);
  const lists = {
    ...list("Not finite", notFinite, notFiniteRow),
    ...(layers.length > 0 && errorPanels(layers)),
    ...list("Only in A", a.unpaired, (each) => row(each.name, shape(each.shape))),
    ...list("Only in B", b?.unpaired ?? [], (each) => row(each.name, shape(each.shape))),
    ...list("Misshapen", misshapen, misshapenRow),
    ...list("Renamed", renamed, renamedRow),
  };
  const fileRow = (file, at) => row(`${"AB"[at]}: ${fileName(file.path)}`, bytes(file.bytes));
  return {
    title: files.map((file) => fileName(file.path)).join(" → "),
    subtitle: report.summary,
    verdict: VERDICTS[report.verdict],
    figures: b
      ? [
          [`from ${bytes(a.bytes)}`, bytes(b.bytes)],
          [`of ${whole(pairs.length)} changed`, whole(changed.length)],
          total != null && ["total error", percent(total)],
          layers.length > 0 && ["worst error", percent(layers[0].relative_error), layers[0].name],
        ]
      : [
          ["tensors", whole(a.tensors)],
          ["not finite", whole(notFinite.length)],
        ],
    panels: Object.keys(lists).length ? lists : list("Files", files, fileRow),
    notes: report.notes,
  };
}

/** A short type, such as Q4_K, fits beside the name. */
function layerOf({ a, b, relative_error }) {
  return { name: a.name, relative_error, type: a.type !== b.type && b.type.split(" ")[0] };
}

function list(heading, items, build) {
  const panel = () => new LongList(build, items).element;
  return items.length ? { [`${heading} (${whole(items.length)})`]: panel } : {};
}

const row = (name, detail) => html(".row", tensorName(name), html("span.figure.muted", detail));
const misshapenRow = ({ a, b }) => row(a.name, `${shape(a.shape)} → ${shape(b.shape)}`);

function notFiniteRow({ file, name, nans, infinities, first }) {
  const counts = [nans && `${whole(nans)} NaN`, infinities && `${whole(infinities)} infinite`];
  return row(name, joined(file, ...counts, `first at ${shape(first)}`));
}

function renamedRow({ a, b, found_by: how }) {
  const reason = html("span.figure.muted", how === "tied" ? how : `by ${how}`);
  return html(".row", tensorName(a.name), html("span.muted", "→"), tensorName(b.name), reason);
}
