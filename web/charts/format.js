// Numbers in the units of the text reports. Null is what cannot be known.

const UNKNOWN = "unknown";
const BYTES = [
  [" TiB", 2 ** 40],
  [" GiB", 2 ** 30],
  [" MiB", 2 ** 20],
  [" KiB", 2 ** 10],
];
const COUNTS = [
  ["T", 1e12],
  ["B", 1e9],
  ["M", 1e6],
  ["K", 1e3],
];
const SECONDS = [
  [" s", 1],
  [" ms", 1e-3],
  [" µs", 1e-6],
];

export const whole = (value) => Math.round(value).toLocaleString("en-US");
export const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
export const bytes = (value) => scaled(value, BYTES) ?? counted(value, "byte");
export const count = (value) => scaled(value, COUNTS) ?? whole(value);
export const seconds = (value) => scaled(value, SECONDS) ?? "0 s";
export const sum = (values) => values.reduce((total, value) => total + (value ?? 0), 0);
export const largest = (values) => values.reduce((most, value) => Math.max(most, value ?? 0), 0);
export const joined = (...parts) => parts.filter(Boolean).join(" · ");
export const fileName = (path) => path.split(/[\\/]/).findLast(Boolean) ?? path;

/** A part of a whole, which is never shown as none of it unless it is none. */
export function share(part, total) {
  const percent = total ? (100 * part) / total : 0;
  return percent > 0 && percent < 0.05 ? "<0.1%" : `${percent.toFixed(1)}%`;
}

export function significant(value) {
  return value >= 100 ? whole(value) : String(Number(value.toPrecision(3)));
}

function scaled(value, units) {
  if (value == null) return UNKNOWN;
  const [unit, size] = units.find(([, size]) => value >= size) ?? [];
  return unit && significant(value / size) + unit;
}
