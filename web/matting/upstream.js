// Which image reaches a node, as far as that can be told without running the graph.

import { isLinked } from "../panel.js";
import { loadPicture, viewUrl } from "./stage.js";

const BYPASSED = 4;
const LOADERS = ["LoadImage", "LoadImageOutput"];
// EXIF's orientation entry, in either byte order.
const ORIENTATION = /\x01\x12\0\x03\0\0\0\x01\0(.)|\x12\x01\x03\0\x01\0\0\0(.)\0/s;
const TURNS = [3, 6, 8]; // the other orientations mirror

/** Return the node that makes `node`'s image, looking through reroutes and bypassed nodes. */
export function imageSource(node) {
  const seen = new Set();
  let slot = 0;
  do {
    seen.add(node);
    const link = node.graph && node.getInputLink(inputBehind(node, slot));
    [node, slot] = link ? [node.graph.getNodeById(link.origin_id), link.origin_slot] : [];
  } while (node && !seen.has(node) && (node.type === "Reroute" || node.mode === BYPASSED));
  return node ?? null;
}

/** Return the input that an output passes on: the one opposite, or else the first that fits. */
function inputBehind({ type, inputs }, slot) {
  const fits = (input) => type === "Reroute" || ["IMAGE", "*"].includes(input?.type);
  return fits(inputs[slot]) ? slot : inputs.findIndex(fits);
}

/** Return the /view query for the file that a Load Image node names, or null for other nodes. */
export function loadedFile(node) {
  if (!LOADERS.includes(node?.type) || isLinked(node, "image")) return null;
  const value = node.widgets.find((widget) => widget.name === "image")?.value;
  const parts = /^(?:(.*)[/\\])?(.+?)(?: \[(input|output|temp)\])?$/.exec(value ?? "");
  return parts && { filename: parts[2], subfolder: parts[1] ?? "", type: parts[3] ?? "input" };
}

/**
 * Resolve to a file's picture, or to null unless it is sure to be what Load Image makes of it.
 * Browsers lack some formats, and agree with Load Image on no orientation but a JPEG's turns.
 */
export async function loadOriginal(file) {
  const response = await fetch(viewUrl(file), { cache: "no-cache" }).catch(() => null);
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
