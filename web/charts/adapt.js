// Adapt Keys: which prefixes were renamed, and how many tensors each one took along.

import { colour, seriesColour, stack } from "./bars.js";
import { html } from "./dom.js";
import { counted, sum, whole } from "./format.js";
import { LongList, tensorName } from "./list.js";

const tensors = (count) => counted(count, "tensor");

export default function adapt({ tensors: total, renames, ignored, tied }) {
  const renamed = sum(renames.map((rename) => rename.tensors));
  const parts = renames.map((rename, index) => {
    return {
      ...rename,
      name: `${rename.from}*`,
      value: rename.tensors,
      colour: seriesColour(index),
    };
  });
  if (renamed < total) parts.push({ name: "unchanged", value: total - renamed, colour: "grey" });
  return {
    title: renamed ? `${whole(renamed)} of ${tensors(total)} renamed` : "Nothing to rename",
    subtitle: `${tensors(total)} matched, none missing or unexpected`,
    panels: {
      Renamed: () => [bar(parts), new LongList(row, parts).element],
      ...names("Ignored", ignored),
      ...names("Tied", tied),
    },
  };
}

/** There can be a rule for every tensor, and so more parts than pixels. */
function bar(parts, limit = 40) {
  const rest = sum(parts.slice(limit).map((part) => part.value));
  return stack(
    [...parts.slice(0, limit), { name: "the rest", value: rest, colour: "grey" }],
    tensors,
  );
}

function row(part) {
  const change =
    part.to == null
      ? html("span.name.muted", part.name)
      : html("span.name.change", { title: `${part.from}* → ${part.to}*` }, difference(part));
  const swatch = html("i.swatch", { style: { backgroundColor: colour(part.colour) } });
  return html(".row", swatch, change, html("b.figure", whole(part.value)));
}

/** Write the levels that both prefixes start with once, and then what went and what came. */
function difference({ from, to }) {
  const [before, after] = [from, to].map((prefix) => prefix.split(/(?<=\.)/));
  let shared = 0;
  while (shared < before.length && before[shared] === after[shared]) shared++;
  const [gone, added] = [before, after].map((levels) => levels.slice(shared).join(""));
  const start = html("span.muted", before.slice(0, shared).join(""));
  return [start, gone && html("del", gone), added && html("ins", added), html("span.muted", "*")];
}

function names(heading, list) {
  const build = () => new LongList((name) => html(".row", tensorName(name)), list).element;
  return { [`${heading} (${whole(list.length)})`]: list.length && build };
}
