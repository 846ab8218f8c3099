// What the Matte node behind a Prompt Editor will make of its drawing.

import { sourceOf } from "../graph.js";
import { isLinked, widgetOf } from "../panel.js";
import { hasFile } from "./download.js";
import { BLANK, NAMES } from "./drawing.js";
import { isActive } from "./upstream.js";

/**
 * Return a `warning` if some of the drawing will not work. Return the `prompt` that Matte will give
 * our segmenter, with that one's file, if all of it can be told without a run.
 */
export function readBy({ node: editor, values }) {
  const feeds = (matte, name) => {
    const source = sourceOf(matte, name);
    return source?.node === editor && editor.outputs[source.slot].name === name;
  };
  const matte = editor.graph?.nodes.find(
    (node) =>
      node.type === "WeightsmithMatte" && isActive(node) && NAMES.some((name) => feeds(node, name)),
  );
  if (!matte) return {};
  const loader = sourceOf(matte, "segmenter")?.node;
  const drawn = NAMES.filter((name) => values[name]);
  const lost = drawn.filter((name) => !feeds(matte, name));
  const warning = lost.length
    ? `Connect ${lost.join(" and ")} to Matte, which does not get ${lost[1] ? "them" : "it"} yet.`
    : refusal(matte, loader, drawn);

  const isKnown = (name) =>
    feeds(matte, name) ? !isLinked(editor, name) : !isLinked(matte, name);
  const [image, own] = [matte, editor].map((node) => sourceOf(node, "image"));
  const isSameImage = image?.node === own?.node && image?.slot === own?.slot;
  const isOurs = loader?.type === "WeightsmithLoadSegmenter" && !isLinked(loader, "file");
  if (!isOurs || !isActive(loader) || hasMask(matte) || !isSameImage || !NAMES.every(isKnown)) {
    return { warning };
  }
  if (!hasFile(loader)) return { warning: "Press Download on Load Segmenter, or choose a file." };
  const given = (name) =>
    feeds(matte, name) ? values[name] : (widgetOf(matte, name)?.value ?? BLANK[name]);
  const prompt = Object.fromEntries(NAMES.map((name) => [name, given(name)]));
  prompt.segmenter = widgetOf(loader, "file").value;
  prompt.fill_holes = widgetOf(matte, "fill_holes").value;
  return { warning, prompt };
}

const hasMask = (matte) => isLinked(matte, "mask") || isLinked(matte, "trimap");

function refusal(matte, loader, drawn) {
  if (!drawn.length) return null;
  if (hasMask(matte)) return "Matte takes a mask or a drawing, not both.";
  if (loader?.type === "LoadBackgroundRemovalModel") {
    return drawn.join() === "box" ? null : "A background removal model takes only a box.";
  }
  if (isLinked(matte, "segmenter")) return null;
  if (!isLinked(matte, "model")) return "Connect Load Segmenter to Matte, to use this drawing.";
  if (["box", "points"].includes(drawn.join())) return null;
  return "SDMatte alone takes a box or points to keep, not both. Connect Load Segmenter to Matte.";
}
