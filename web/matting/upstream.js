// What reaches a node, as far as that can be told without running the graph.

import { sourceOf } from "../graph.js";
import { isLinked, widgetOf } from "../panel.js";
import { loadPicture, viewUrl } from "./stage.js";

const ACTIVE = 0;
export const LOADERS = ["LoadImage", "LoadImageOutput"];
// EXIF's orientation entry, in either byte order.
const ORIENTATION = /\x01\x12\0\x03\0\0\0\x01\0(.)|\x12\x01\x03\0\x01\0\0\0(.)\0/s;
const TURNS = [3, 6, 8]; // the other orientations mirror

export const isActive = (node) => node.mode === ACTIVE;

/** Name the file that a node's image goes back to, also through nodes that change the image. */
export function photoOf(node) {
  const seen = new Set();
  while (node && !seen.has(node) && !loadedFile(node)) {
    seen.add(node);
    node = sourceOf(node, node.inputs.find(({ type }) => type === "IMAGE")?.name)?.node;
  }
  const file = loadedFile(node);
  return file && `${file.type}/${file.subfolder}/${file.filename}`;
}

/** Return when the mask editor saved a file, which it puts in the name, or else NaN. */
export const paintedAt = (name) => Number(/clipspace-[a-z-]+(\d+)/.exec(name)?.[1]);

/** Return the /view query for the file that a Load Image node names, or null for other nodes. */
export function loadedFile(node) {
  if (!LOADERS.includes(node?.type) || isLinked(node, "image")) return null;
  const { value } = widgetOf(node, "image");
  const parts = /^(?:(.*)[/\\])?(.+?)(?: \[(input|output|temp)\])?$/.exec(value ?? "");
  return parts && { filename: parts[2], subfolder: parts[1] ?? "", type: parts[3] ?? "input" };
}

/**
 * Resolve to a file's picture, or to null unless it is sure to be what Load Image makes of it.
 * Browsers lack some formats, and agree with Load Image on no orientation but a JPEG's turns.
 */
export async function loadOriginal(file) {
  const query = paintedAt(file.filename) ? { ...file, channel: "rgb" } : file; // the paint is clear
  const response = await fetch(viewUrl(query), { cache: "no-cache" }).catch(() => null);
  if (!response?.ok) return null;
  const content = await response.blob();
  const bytes = new TextDecoder("latin1").decode(await content.arrayBuffer());
  const entry = ORIENTATION.exec(bytes);
  const orientation = entry ? (entry[1] ?? entry[2]).charCodeAt(0) : 1;
  const isJpeg = bytes.startsWith("\xff\xd8");
  if (orientation > 1 && !(isJpeg && TURNS.includes(orientation))) return null;
  const url = URL.createObjectURL(content);
  return loadPicture(url).finally(() => URL.revokeObjectURL(url));
}
