// The Prompt Editor's picture, with its marks, its gestures and its buttons.

import { sourceOf } from "../graph.js";
import { addPanel, after, element, isLinked, widgetOf } from "../panel.js";
import { NOT_REACHED, followOutput } from "../results.js";
import { BLANK, Drawing, NAMES } from "./drawing.js";
import { LiveMask } from "./live_mask.js";
import { readBy } from "./reader.js";
import * as shapes from "./shapes.js";
import { Stage, button, loadPicture, viewUrl } from "./stage.js";
import { loadOriginal, loadedFile, photoOf } from "./upstream.js";

const MAX_POINTS = 10; // what Matte takes of each kind
const POLL_MS = 200; // no one event tells of uploads, reroutes, bypasses and typed values
const GRIPS = ["n", "e", "s", "w", "nw", "ne", "se", "sw"];
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
/** Where each result's image came from. It outlives the editor, which an undo makes anew. */
const origins = new WeakMap();

export class PromptEditor {
  stage = new Stage();
  marks = element("div", { className: "ws-marks" });
  mask = new LiveMask(() => this.draw());
  status = element("p", { className: "ws-status" });
  /** "box", a point's index, or null. */
  selected = null;
  /** What a drag has changed so far. */
  draft = null;
  /** Whether a plain click adds a point to leave out. */
  isLeavingOut = false;
  /** The picture on show, as the server knows it. */
  file = null;

  constructor(node) {
    this.node = node;
    this.drawing = new Drawing(node);
    const panel = addPanel(node, "editor", { minHeight: 200, width: 400 });
    panel.append(this.stage.element, this.status, this.tools());
    node.setSize([node.size[0], node.size[1] + 200]);
    this.stage.element.classList.add("ws-editor");
    this.listen();
  }

  tools() {
    const { drawing } = this;
    const tool = (label, title, change) =>
      button(label, title, () => {
        change();
        this.draw();
      });
    this.buttons = {
      leaveOut: tool("Leave out", "Clicks mark what to leave out. Shift-click does too.", () => {
        this.isLeavingOut = !this.isLeavingOut;
      }),
      other: tool("Other", "Step through the things that the click can mean", () =>
        drawing.set({ candidate: (drawing.values.candidate + 1) % this.mask.answer.candidates }),
      ),
      undo: tool("Undo", "Take back the last change", () => {
        this.selected = null;
        drawing.undo();
      }),
      remove: tool("Delete", "Delete what is selected. A right click does too.", () =>
        this.remove(this.selected),
      ),
      clear: tool("Clear", "Delete the box and all points", () => drawing.set(BLANK)),
    };
    return element("div", { className: "ws-tools" }, ...Object.values(this.buttons));
  }

  listen() {
    const { node, stage, drawing } = this;
    stage.onPress((press) => this.press(press));
    const remove = () => this.remove(this.selected);
    const nudge = ({ key, shiftKey }) => this.nudge(ARROWS[key], shiftKey ? 10 : 1);
    const arrows = Object.fromEntries(Object.keys(ARROWS).map((key) => [key, nudge]));
    stage.onKeys({ Delete: remove, Backspace: remove, ...arrows });
    stage.element.addEventListener("contextmenu", (event) => {
      event.preventDefault();
      event.stopPropagation();
      this.remove(markAt(event));
    });
    const take = (output) => {
      if (!origins.has(output)) origins.set(output, this.upstream().origin);
      this.lastRun = { origin: origins.get(output), ...output.image_preview?.[0] };
      this.refresh();
    };
    followOutput(node, take, (reason) => (this.wasReached = reason !== NOT_REACHED));
    after(node, "onAfterGraphConfigured", () => drawing.followPhoto());
    after(widgetOf(node, "box"), "beforeQueued", () => drawing.followPhoto());
    // Poll only while on show: a node in a subgraph is not told when its workflow closes.
    let timer;
    new ResizeObserver(() => {
      if (stage.element.clientWidth) timer ??= setInterval(() => this.refresh(), POLL_MS);
      else timer = clearInterval(timer);
      if (timer) this.refresh();
    }).observe(stage.element);
  }

  /** Load Image names a file while it is still being uploaded, so look at the file again. */
  onFileChosen() {
    this.drawing.followPhoto();
    this.imageKey = this.file = null;
    this.mask.show(null);
  }

  /** Return the file that the image comes from, if any, and a text that changes with its source. */
  upstream() {
    const { node } = this;
    const source = sourceOf(node, "image")?.node;
    const origin = JSON.stringify([isLinked(node, "image"), source?.id, photoOf(node)]);
    return { file: loadedFile(source), origin };
  }

  async refresh() {
    this.drawing.followPhoto();
    const { file, origin } = this.upstream();
    const run = this.lastRun?.origin === origin ? this.lastRun : null;
    const key = origin + run?.file?.filename;
    if (key !== this.imageKey) {
      if (!this.imageKey?.startsWith(origin)) this.file = null;
      this.imageKey = key;
      const loading = (this.loading = Symbol());
      const original = file && (await loadOriginal(file));
      const picture = original || (run?.file && (await loadPicture(viewUrl(run.file))));
      if (loading !== this.loading) return;
      this.isFromRun = !original;
      this.file = picture && (file ?? run.file);
      if (picture) {
        const { width, height } = original ?? run;
        this.stage.frame.replaceChildren(picture, this.mask.element, this.marks);
        this.stage.setSize(width, height);
      } else if (isLinked(this.node, "image")) this.stage.say("Run once to see the image here.");
      else this.stage.say("Connect an image to draw on it.");
    }
    this.draw();
  }

  press(press) {
    const { stage } = this;
    const { box, points } = this.drawing.marks;
    const [start, mark, grip] = [stage.locate(press), markAt(press), press.target.dataset.grip];
    const isPoint = typeof mark === "number";
    const dragged = ({ x, y }) => {
      const [dx, dy] = [x - start.x, y - start.y];
      if (isPoint) return { points: movePoint(points, mark, dx, dy, stage.size) };
      if (grip) return { box: shapes.resizeBox(box, grip, dx, dy, stage.size) };
      if (mark && !press.shiftKey) return { box: shapes.moveBox(box, dx, dy, stage.size) };
      return { box: shapes.boxBetween([start.x, start.y, x, y], stage.size) };
    };
    const move = (event) => {
      this.draft = dragged(stage.locate(event));
      this.selected = isPoint ? mark : "box";
      this.draw();
    };
    const end = (outcome) => {
      const { draft } = this;
      this.draft = null;
      if (outcome === "drag") this.commit(draft);
      else if (outcome === "cancel" || isPoint || grip) this.commit({}, mark);
      else this.addPoint(start, press.shiftKey === this.isLeavingOut);
    };
    return { move, end };
  }

  addPoint(place, keep) {
    const { size } = this.stage;
    const { points } = this.drawing.marks;
    const alike = points.filter((point) => point.keep === keep).length;
    if (!shapes.isInside(place, size) || alike >= MAX_POINTS) return this.commit({}, null);
    const added = [...points, { ...shapes.pixelAt(place, size), keep }];
    this.commit({ points: added }, keep ? alike : points.length); // those to keep come first
  }

  nudge(direction, pixels) {
    const [dx, dy] = direction.map((sign) => sign * pixels);
    const { selected, stage } = this;
    const { box, points } = this.drawing.marks;
    if (selected === null || !stage.size) return;
    if (selected === "box") this.commit({ box: shapes.moveBox(box, dx, dy, stage.size) });
    else this.commit({ points: movePoint(points, selected, dx, dy, stage.size) });
  }

  remove(mark) {
    if (mark === "box") this.commit({ box: null }, null);
    else if (mark !== null) {
      this.commit({ points: this.drawing.marks.points.toSpliced(mark, 1) }, null);
    }
  }

  commit(change, selected = this.selected) {
    this.selected = selected;
    this.drawing.setMarks(change);
    this.draw();
  }

  draw() {
    const { stage, buttons, drawing, mask } = this;
    const { box, points } = { ...drawing.marks, ...this.draft };
    if (!(this.selected === "box" ? box : points[this.selected])) this.selected = null;
    const { prompt, warning } = readBy(drawing);
    mask.show(prompt && this.file ? { ...this.file, ...prompt } : null);
    buttons.leaveOut.ariaPressed = this.isLeavingOut;
    buttons.other.disabled = !(mask.answer?.candidates > 1);
    buttons.undo.disabled = !drawing.history.length;
    buttons.remove.disabled = this.selected === null;
    buttons.clear.disabled = drawing.isBlank;
    this.tell(this.problem(box, points) ?? warning ?? doubt(mask), describe(box, points, mask));
    const key = JSON.stringify([box, points, this.selected, stage.size]);
    if (key === this.drawnKey || !stage.size) return;
    this.drawnKey = key;
    const dots = points.map(({ x, y, keep }, index) =>
      stage.place(this.mark(keep ? "ws-point" : "ws-point ws-out", index), {
        x: x + 0.5,
        y: y + 0.5,
      }),
    );
    this.marks.replaceChildren(...(box ? this.boxMarks(box) : []), ...dots);
  }

  tell(warning, description) {
    const text = this.stage.size ? warning || description : "";
    if (text !== this.status.title) this.status.title = this.status.textContent = text;
    this.status.classList.toggle("ws-warning", Boolean(warning));
  }

  mark(className, name) {
    const mark = element("div", { className });
    mark.dataset.mark = name;
    mark.classList.toggle("ws-selected", name === this.selected);
    return mark;
  }

  boxMarks([x0, y0, x1, y1]) {
    const area = { x: x0, y: y0, width: x1 - x0, height: y1 - y0 };
    const outline = this.stage.place(this.mark("ws-box", "box"), area);
    for (const grip of GRIPS) outline.appendChild(element("div")).dataset.grip = grip;
    const shade = element("div", { className: "ws-shade" }, this.stage.place(element("div"), area));
    return [shade, outline];
  }

  problem(box, points) {
    const { node, stage } = this;
    if (this.isFromRun && !this.wasReached) return `${NOT_REACHED}.`;
    const fed = NAMES.filter((name) => isLinked(node, name));
    if (fed.length) return `Another node sets the ${fed.join(" and ")}.`;
    const corners = box ? [{ x: box[0], y: box[1] }, { x: box[2] - 1, y: box[3] - 1 }] : [];
    const isOutside = (point) => stage.size && !shapes.isInside(point, stage.size);
    return [...corners, ...points].some(isOutside) ? "Some of this lies outside the image." : null;
  }
}

/** Return "box", a point's index, or null, for what is under the pointer. */
function markAt(event) {
  const name = event.target.closest("[data-mark]")?.dataset.mark;
  return name === undefined || name === "box" ? (name ?? null) : Number(name);
}

function movePoint(points, index, dx, dy, size) {
  const { x, y, keep } = points[index];
  const moved = shapes.pixelAt({ x: x + 0.5 + dx, y: y + 0.5 + dy }, size);
  return points.with(index, { ...moved, keep });
}

function doubt({ answer, isWaiting }) {
  return isWaiting ? null : (answer?.error ?? answer?.notes.join(" "));
}

function describe(box, points, { question, answer, isWaiting }) {
  if (question && isWaiting && !answer) {
    return "The segmenter is reading this photo, which it does once. You can draw meanwhile.";
  }
  const kept = points.filter(({ keep }) => keep).length;
  const parts = [
    box && `Box ${Math.round(box[2] - box[0])} × ${Math.round(box[3] - box[1])}`,
    kept && `${kept} of ${MAX_POINTS} points to keep`,
    points.length > kept && `${points.length - kept} of ${MAX_POINTS} to leave out`,
  ].filter(Boolean);
  const hint = "Drag a box, or click what to keep. Shift-click what to leave out.";
  const drawn = parts.length ? `${parts.join(", ")}.` : hint;
  if (!(answer?.candidates > 1)) return drawn;
  return `${drawn} Guess ${(question.candidate % answer.candidates) + 1} of ${answer.candidates}.`;
}
