// A drawing that is made again for each size, with a line that tells what is under the pointer.

import { colour } from "./bars.js";
import { html, onResize, printable, svg } from "./dom.js";

const MARGIN = { left: 38, top: 6, right: 4, bottom: 18 };
const STEPS = [1, 2, 5, 10];

/**
 * `draw(width, height)` returns SVG elements for the area inside the axes. `describe(x, y)` gets
 * a place in that area, each from 0 to 1, and returns its text, or nothing for `hint`.
 */
export function plot({ label, hint, draw, describe, maxHeight }) {
  const layer = svg("g", { transform: `translate(${MARGIN.left} ${MARGIN.top})` });
  const readout = html(".readout", hint);
  const say = (text) => (readout.textContent = printable(text || hint));
  const area = html(".area", {
    style: { inset: `${MARGIN.top}px ${MARGIN.right}px ${MARGIN.bottom}px ${MARGIN.left}px` },
    pointerleave: () => say(),
    pointermove: ({ clientX, clientY }) => {
      const box = area.getBoundingClientRect(); // as zoomed by ComfyUI's canvas
      const place = [(clientX - box.left) / box.width, (clientY - box.top) / box.height];
      say(place.every((value) => value >= 0 && value < 1) && describe(...place));
    },
  });
  onResize(area, (width, height) => layer.replaceChildren(...draw(width, height).flat()));
  const frame = html(".plot", svg("svg", { role: "img", "aria-label": label }, layer), area);
  if (maxHeight) frame.style.maxHeight = `${MARGIN.top + maxHeight + MARGIN.bottom}px`;
  return [frame, readout];
}

/** Any number of [x, y, width, height] as one element. */
export function boxes(list, fill, opacity = 1) {
  const outline = (box) => {
    const [x, y, width, height] = box.map((value) => +value.toFixed(2));
    return `M${x} ${y}h${width}v${height}h${-width}z`;
  };
  return svg("path", { d: list.map(outline).join(""), opacity, style: { fill: colour(fill) } });
}

export const leftLabel = (y, text) =>
  svg("text", { x: -6, y: y + 3.5, "text-anchor": "end" }, text);

export function bottomLabel(x, [width, height], text) {
  const anchor = x < 12 ? "start" : x > width - 24 ? "end" : "middle";
  return svg("text", { x, y: height + 13, "text-anchor": anchor }, text);
}

/** The smallest of 1, 2, 5, 10, 20... that is at least `least`. */
export function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * STEPS.find((factor) => factor * power >= least);
}

/** Round numbers from 0 to `end`, no closer than `least`. */
export function ticks(end, least) {
  const step = roundStep(least);
  return Array.from({ length: Math.floor(end / step) + 1 }, (_, index) => index * step);
}
