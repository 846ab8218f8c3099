// Bars and their legends. A part is {name, value, colour}.

import { html } from "./dom.js";
import { sum } from "./format.js";

const SERIES = ["blue", "amber", "teal", "pink", "violet", "lime", "cyan", "brown"];

export const colour = (name) => `var(--${name})`;
export const seriesColour = (index) => SERIES[index % SERIES.length];

const percent = (value, scale) => `${scale ? (100 * value) / scale : 0}%`;

/** Parts side by side, on a track that stands for `scale`. */
export function stack(parts, format, scale = sum(parts.map((part) => part.value))) {
  const segments = parts
    .filter((part) => part.value > 0)
    .map((part) =>
      html("i", {
        title: `${part.name}: ${format(part.value)}`,
        style: { width: percent(part.value, scale), backgroundColor: colour(part.colour) },
      }),
    );
  return html(".stack", segments);
}

/** A stack against a capacity, beyond which it is hatched. */
export function gauge(parts, format, capacity, scale = 0) {
  const total = sum(parts.map((part) => part.value));
  scale = Math.max(scale, total, capacity ?? 0);
  const left = percent(capacity, scale);
  return html(
    ".gauge",
    stack(parts, format, scale),
    capacity != null && [
      total > capacity &&
        html(".excess", { style: { left, width: percent(total - capacity, scale) } }),
      html(".limit", { style: { left }, title: `Capacity: ${format(capacity)}` }),
    ],
  );
}

/** Name the parts. Without a `format` their values are left out. */
export function legend(parts, format) {
  const entries = parts.map((part) =>
    html(
      "span.entry",
      html("i.swatch", { style: { backgroundColor: colour(part.colour) } }),
      html("span.name", { title: part.name }, part.name),
      format && html("b", part.estimate && "≈ ", format(part.value)),
    ),
  );
  return html(".legend", entries);
}

/** A line with a label on the left and a figure on the right. */
export function caption(label, figure, tone = "") {
  return html(".caption", html("span.name", label), html(`span.figure.${tone}`, figure));
}
