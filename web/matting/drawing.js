// What is drawn in a Prompt Editor. The node's widgets are its only state.

import { app } from "../../../scripts/app.js";
import { isLinked, widgetOf } from "../panel.js";
import * as shapes from "./shapes.js";
import { paintedAt, photoOf } from "./upstream.js";

/** The widgets, which have outputs and Matte's inputs of the same names, as they are when empty. */
export const BLANK = { box: "", points: "", not_points: "", candidate: 0 };
export const NAMES = Object.keys(BLANK);

export class Drawing {
  history = [];
  /** The file that it was drawn on, and when that was first seen. */
  photo = null;

  constructor(node) {
    this.node = node;
  }

  /** The widgets' values. One that another node feeds is not ours to show. */
  get values() {
    const { node } = this;
    const value = (name) => (isLinked(node, name) ? BLANK[name] : widgetOf(node, name).value);
    return Object.fromEntries(NAMES.map((name) => [name, value(name)]));
  }

  /** The box, and the points of both kinds. */
  get marks() {
    const { box, points, not_points } = this.values;
    const all = [...shapes.parsePoints(points, true), ...shapes.parsePoints(not_points, false)];
    return { box: shapes.parseBox(box), points: all };
  }

  get isBlank() {
    return !Object.values(this.values).some(Boolean);
  }

  /** Change the box or the points. A candidate holds only for the marks it was chosen on. */
  setMarks({ box, points }) {
    const values = {};
    if (box !== undefined) values.box = shapes.boxText(box);
    if (points) {
      values.points = shapes.pointsText(points.filter(({ keep }) => keep));
      values.not_points = shapes.pointsText(points.filter(({ keep }) => !keep));
    }
    if (this.differs(values)) this.set({ ...values, candidate: 0 });
  }

  set(values) {
    if (!this.differs(values)) return;
    this.history.push(this.values);
    this.write(values);
  }

  undo() {
    this.write(this.history.pop());
  }

  /** Start afresh on another photo. What the mask editor has just saved is the same photo. */
  followPhoto() {
    const [before, name] = [this.photo, photoOf(this.node)];
    if (!name || name === before?.name) return;
    this.photo = { name, since: Date.now() };
    if (before && !(paintedAt(name) > before.since)) this.set(BLANK);
  }

  differs(values) {
    const now = this.values;
    return Object.entries(values).some(([name, value]) => now[name] !== value);
  }

  /** Set the widgets as one step of ComfyUI's own undo. */
  write(values) {
    app.canvas.emitBeforeChange();
    for (const [name, value] of Object.entries(values)) {
      const widget = widgetOf(this.node, name);
      widget.value = value;
      widget.callback?.(value);
    }
    app.canvas.emitAfterChange();
    this.node.setDirtyCanvas(true);
  }
}
