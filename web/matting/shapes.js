// A box [x0, y0, x1, y1] and points {x, y, keep}, in an image's pixels, and their text.

import { clamp } from "./stage.js";

/** Return null for what is no box. The node explains that when it runs. */
export function parseBox(text) {
  const box = String(text).split(",").map(parseFloat);
  const isBox = box.length === 4 && box.every(Number.isFinite);
  return isBox && box[0] < box[2] && box[1] < box[3] ? box : null;
}

export function parsePoints(text, keep) {
  try {
    const points = JSON.parse(text).map(({ x, y, label = 1 }) => ({
      x: Number(x),
      y: Number(y),
      keep: keep && Number(label) !== 0,
    }));
    return points.filter(({ x, y }) => Number.isFinite(x + y));
  } catch {
    return [];
  }
}

export const boxText = (box) => box?.join(",") ?? "";
export const pointsText = (points) => (points.length ? JSON.stringify(points, ["x", "y"]) : "");

export function isInside({ x, y }, { width, height }) {
  return x >= 0 && y >= 0 && x < width && y < height;
}

/** Return the image's pixel that is nearest to a position. */
export function pixelAt({ x, y }, { width, height }) {
  return { x: clamp(Math.floor(x), 0, width - 1), y: clamp(Math.floor(y), 0, height - 1) };
}

/** Return the box between two corners, inside the image and at least a pixel wide and high. */
export function boxBetween([xa, ya, xb, yb], { width, height }) {
  const span = (a, b, length) => {
    const start = clamp(Math.round(Math.min(a, b)), 0, length - 1);
    return [start, clamp(Math.round(Math.max(a, b)), start + 1, length)];
  };
  const [[x0, x1], [y0, y1]] = [span(xa, xb, width), span(ya, yb, height)];
  return [x0, y0, x1, y1];
}

/** Shift the sides that `grip` names, such as "nw". A side may cross its opposite. */
export function resizeBox(box, grip, dx, dy, size) {
  const shifted = box.map((side, i) => side + (grip.includes("wnes"[i]) ? [dx, dy][i % 2] : 0));
  return boxBetween(shifted, size);
}

/** Shift a box as far as the image lets it go. */
export function moveBox(box, dx, dy, size) {
  const across = Math.round(clamp(dx, -box[0], size.width - box[2]));
  const down = Math.round(clamp(dy, -box[1], size.height - box[3]));
  return resizeBox(box, "wnes", across, down, size);
}
