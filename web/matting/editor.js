// The Prompt Editor's drawing area. The node's `box` and `points` widgets are its only state.

import { app } from "../../../scripts/app.js";
import { addPanel, element, followOutput, isLinked } from "../panel.js";
import * as shapes from "./shapes.js";
import { Stage, button, loadPicture, viewUrl } from "./stage.js";
import { imageSource, loadOriginal, loadedFile } from "./upstream.js";

const MAX_POINTS = 10; // what Matte takes
const POLL_MS = 200; // no one event tells of uploads, reroutes, bypasses and typed values
const GRIPS = ["n", "e", "s", "w", "nw", "ne", "se", "sw"];
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

export class PromptEditor {
  stage = new Stage();
  marks = element("div", { className: "ws-marks" });
  status = element("p", { className: "ws-status" });
  /** "box", a point's index, or null. */
  selected = null;
  /** What a drag has changed so far. */
  draft = null;
  history = [];

  constructor(node) {
    this.node = node;
    this.buttons = {
      undo: button("Undo", "Take back the last change", () => this.undo()),
      remove: button("Delete", "Delete what is selected. A right click does too.", () =>
        this.remove(this.selected),
      ),
      clear: button("Clear", "Delete the box and all points", () =>
        this.commit({ box: null, points: [] }, null),
      ),
    };
    const bar = element("div", { className: "ws-tools" }, ...Object.values(this.buttons));
    bar.prepend(this.status);
    const panel = addPanel(node, "editor", { minHeight: 200, width: 400 });
    panel.append(this.stage.element, bar);
    node.setSize([node.size[0], node.size[1] + 200]);
    this.stage.element.classList.add("ws-editor");
    this.listen();
  }

  listen() {
    const { node, stage } = this;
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
    followOutput(node, ({ image_preview }) => {
      this.lastRun = { origin: this.upstream().origin, ...image_preview?.[0] };
      this.refresh();
    });
    // Poll only while on show: a node in a subgraph is not told when its workflow closes.
    let timer;
    new ResizeObserver(() => {
      if (stage.element.clientWidth) timer ??= setInterval(() => this.refresh(), POLL_MS);
      else timer = clearInterval(timer);
      if (timer) this.refresh();
    }).observe(stage.element);
  }

  widget(name) {
    return this.node.widgets.find((widget) => widget.name === name);
  }

  /** The widgets' values. One that another node feeds is not ours to show. */
  get saved() {
    const text = (name) => (isLinked(this.node, name) ? "" : this.widget(name).value);
    return { box: shapes.parseBox(text("box")), points: shapes.parsePoints(text("points")) };
  }

  /** Return the file that the image comes from, if any, and a text that changes with its source. */
  upstream() {
    const source = imageSource(this.node);
    const file = loadedFile(source);
    return { file, origin: JSON.stringify([isLinked(this.node, "image"), source?.id, file]) };
  }

  async refresh() {
    const { file, origin } = this.upstream();
    const run = this.lastRun?.origin === origin ? this.lastRun : null;
    const key = origin + run?.file?.filename;
    if (key !== this.imageKey) {
      this.imageKey = key;
      const original = file && (await loadOriginal(file));
      const picture = original || (run?.file && (await loadPicture(viewUrl(run.file))));
      if (key !== this.imageKey) return;
      if (picture) {
        const { width, height } = original ?? run;
        this.stage.frame.replaceChildren(picture, this.marks);
        this.stage.setSize(width, height);
      } else if (isLinked(this.node, "image")) this.stage.say("Run once to see the image here.");
      else this.stage.say("Connect an image to draw on it.");
    }
    this.draw();
  }

  press(press) {
    const { stage } = this;
    const { box, points } = this.saved;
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
      else if (shapes.isInside(start, stage.size) && points.length < MAX_POINTS) {
        this.commit({ points: [...points, shapes.pixelAt(start, stage.size)] }, points.length);
      } else this.commit({}, null);
    };
    return { move, end };
  }

  nudge(direction, pixels) {
    const [dx, dy] = direction.map((sign) => sign * pixels);
    const { selected, saved, stage } = this;
    if (selected === null || !stage.size) return;
    if (selected === "box") this.commit({ box: shapes.moveBox(saved.box, dx, dy, stage.size) });
    else this.commit({ points: movePoint(saved.points, selected, dx, dy, stage.size) });
  }

  remove(mark) {
    if (mark === "box") this.commit({ box: null }, null);
    else if (mark !== null) {
      this.commit({ points: this.saved.points.filter((_, index) => index !== mark) }, null);
    }
  }

  commit(change, selected = this.selected) {
    const before = { box: this.widget("box").value, points: this.widget("points").value };
    const texts = { ...before };
    if ("box" in change) texts.box = shapes.boxText(change.box);
    if ("points" in change) texts.points = shapes.pointsText(change.points);
    this.selected = selected;
    if (texts.box !== before.box || texts.points !== before.points) {
      this.history.push(before);
      this.write(texts);
    }
    this.draw();
  }

  undo() {
    this.selected = null;
    this.write(this.history.pop());
    this.draw();
  }

  /** Set the widgets as one step of ComfyUI's own undo. */
  write(texts) {
    app.canvas.emitBeforeChange();
    for (const [name, text] of Object.entries(texts)) {
      this.widget(name).value = text;
      this.widget(name).callback?.(text);
    }
    app.canvas.emitAfterChange();
    this.node.setDirtyCanvas(true);
  }

  draw() {
    const { box, points } = { ...this.saved, ...this.draft };
    const { stage, buttons } = this;
    if (!(this.selected === "box" ? box : points[this.selected])) this.selected = null;
    const warning = this.warning(box, points);
    buttons.undo.disabled = !this.history.length;
    buttons.remove.disabled = this.selected === null;
    buttons.clear.disabled = !this.widget("box").value && !this.widget("points").value;
    const key = JSON.stringify([box, points, this.selected, stage.size, warning]);
    if (key === this.drawnKey) return;
    this.drawnKey = key;
    this.status.textContent = stage.size ? (warning ?? describe(box, points)) : "";
    this.status.classList.toggle("ws-warning", warning !== null);
    if (!stage.size) return;
    const dots = points.map(({ x, y }, index) =>
      stage.place(this.mark("ws-point", index), { x: x + 0.5, y: y + 0.5 }),
    );
    this.marks.replaceChildren(...(box ? this.boxMarks(box) : []), ...dots);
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

  warning(box, points) {
    const { node, stage } = this;
    const fed = ["box", "points"].filter((name) => isLinked(node, name));
    if (fed.length) return `Another node sets the ${fed.join(" and ")}.`;
    if (!stage.size) return null;
    const corners = box ? [{ x: box[0], y: box[1] }, { x: box[2] - 1, y: box[3] - 1 }] : [];
    if (![...corners, ...points].every((point) => shapes.isInside(point, stage.size))) {
      return "Some of this lies outside the image.";
    }
    const readers = (slot) => node.getOutputNodes(slot) ?? [];
    const takesBoth = (reader) => reader.type === "WeightsmithMatte" && readers(1).includes(reader);
    const isClash = box && points.length && readers(0).some(takesBoth);
    return isClash ? "Matte takes a box or points, not both." : null;
  }
}

/** Return "box", a point's index, or null, for what is under the pointer. */
function markAt(event) {
  const name = event.target.closest("[data-mark]")?.dataset.mark;
  return name === undefined || name === "box" ? (name ?? null) : Number(name);
}

function movePoint(points, index, dx, dy, size) {
  const { x, y } = points[index];
  return points.with(index, shapes.pixelAt({ x: x + 0.5 + dx, y: y + 0.5 + dy }, size));
}

function describe(box, points) {
  const parts = [];
  if (box) parts.push(`Box ${Math.round(box[2] - box[0])} × ${Math.round(box[3] - box[1])}`);
  if (points.length) parts.push(`${points.length} of ${MAX_POINTS} points`);
  return parts.join(", ") || "Drag a box, or click points.";
}
