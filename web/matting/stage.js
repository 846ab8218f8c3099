// Where a picture is shown. CSS does the layout, so nothing here depends on the graph's zoom.

import { api } from "../../../scripts/api.js";
import { element } from "../panel.js";

const DRAG_DISTANCE = 4; // screen pixels; a shorter move is a click

export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
export const percent = (share) => `${share * 100}%`;

export function button(label, title, onclick) {
  return element("button", { type: "button", className: "ws-tool", title, onclick }, label);
}

export const viewUrl = (file) => api.apiURL(`/view?${new URLSearchParams(file)}`);

/** Resolve to the picture at `src`, loaded, or to null. */
export async function loadPicture(src) {
  const picture = element("img", { src, alt: "", draggable: false });
  const isLoaded = await new Promise((resolve) => {
    picture.onload = () => resolve(true);
    picture.onerror = () => resolve(false);
  });
  return isLoaded ? picture : null;
}

export class Stage {
  /** The picture's size in its own pixels, or null while a message shows instead. */
  size = null;
  frame = element("div", { className: "ws-frame" });
  message = element("p", { className: "ws-message" });
  element = element("div", { className: "ws-stage", tabIndex: 0 }, this.frame, this.message);

  say(text) {
    this.size = null;
    this.message.textContent = text;
    this.element.classList.remove("ws-filled");
  }

  setSize(width, height) {
    this.size = { width, height };
    this.element.style.setProperty("--ratio", width / height);
    this.element.classList.add("ws-filled");
  }

  /** Return where a pointer event is, in the picture's pixels. It may be outside. */
  locate({ clientX, clientY }) {
    const { left, top, width, height } = this.frame.getBoundingClientRect();
    return {
      x: ((clientX - left) / width) * this.size.width,
      y: ((clientY - top) / height) * this.size.height,
    };
  }

  /** Put a child of the frame over a rectangle of the picture. */
  place(child, { x, y, width, height }) {
    const { size } = this;
    Object.assign(child.style, { left: percent(x / size.width), top: percent(y / size.height) });
    if (width !== undefined) {
      child.style.width = percent(width / size.width);
      child.style.height = percent(height / size.height);
    }
    return child;
  }

  /**
   * Call `begin` at each press of the main button. It returns `move`, which follows the pointer
   * once that has left the spot, and may return `end`, which is told "drag", "click" or "cancel".
   */
  onPress(begin) {
    const stage = this.element;
    stage.addEventListener("pointerdown", (press) => {
      if (press.button !== 0 || !press.isPrimary || !this.size) return;
      const { move, end } = begin(press);
      const listening = new AbortController();
      const listen = (type, listener) => stage.addEventListener(type, listener, listening);
      let outcome = "click";
      const finish = (how) => {
        listening.abort();
        end?.(this.size ? how : "cancel");
      };
      stage.setPointerCapture(press.pointerId);
      listen("pointermove", (event) => {
        const distance = Math.hypot(event.clientX - press.clientX, event.clientY - press.clientY);
        if (distance >= DRAG_DISTANCE) outcome = "drag";
        if (outcome === "drag" && this.size) move(event);
      });
      listen("pointerup", () => finish(outcome));
      listen("lostpointercapture", () => finish("cancel"));
      listen("keydown", (event) => {
        if (event.key !== "Escape") return;
        event.stopPropagation(); // or ComfyUI would leave the subgraph
        finish("cancel");
      });
    });
  }

  /** Handle keys, by name, while the picture has the focus. ComfyUI does not see those. */
  onKeys(actions) {
    this.element.addEventListener("keydown", (event) => {
      const action = actions[event.key];
      if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
      event.preventDefault();
      event.stopPropagation();
      action(event);
    });
  }
}
