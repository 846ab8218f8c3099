// Matte's warnings below its preview: each one once, with the images of a batch that it is about.

import { element } from "../panel.js";
import { button } from "./stage.js";

const MAX_RUNS = 6; // buttons for one warning; Next reaches the rest

export class Warnings {
  element = element("div", { className: "ws-warning ws-warnings", role: "status", hidden: true });
  /** Each with the run of images, [first, last], that it jumps to. */
  buttons = new Map();
  warned = [];

  /** `jump` shows the first of a list of images that the preview has. */
  constructor(jump) {
    this.jump = jump;
  }

  show({ warnings = [], images = 1 } = {}) {
    this.buttons.clear();
    const indices = warnings.flatMap(({ runs }) => runs.flatMap(indicesOf));
    this.warned = [...new Set(indices)].sort((a, b) => a - b);
    const lines = warnings.map(({ text, runs }) =>
      element("p", {}, ...(images > 1 ? this.runButtons(runs) : []), text),
    );
    const list = element("div", { className: "ws-notes", tabIndex: -1 }, ...lines);
    list.dataset.captureWheel = true;
    this.element.replaceChildren(...(images > 1 ? [this.heading(images)] : []), list);
    this.element.hidden = !warnings.length;
  }

  /** Light up the warnings of the image on show. */
  mark(index) {
    this.index = index;
    for (const [made, [first, last]] of this.buttons) {
      made.ariaPressed = first <= index && index <= last;
    }
  }

  heading(images) {
    const { warned } = this;
    const text = `⚠ ${warned.length} of ${images} images ${warned.length > 1 ? "have" : "has"}`;
    const next = button("Next", "Jump to the next one with a warning", () =>
      this.jump([...warned.filter((index) => index > this.index), ...warned]),
    );
    return element("div", { className: "ws-tools" }, element("b", {}, `${text} a warning`), next);
  }

  runButtons(runs) {
    const made = runs.slice(0, MAX_RUNS).map((run) => {
      const label = [...new Set(run)].map((index) => index + 1).join("–");
      const made = button(label, "Jump there", () => this.jump(indicesOf(run)));
      this.buttons.set(made, run);
      return made;
    });
    return runs.length > MAX_RUNS ? [...made, "… "] : made;
  }
}

function indicesOf([first, last]) {
  return Array.from({ length: last - first + 1 }, (_, offset) => first + offset);
}
