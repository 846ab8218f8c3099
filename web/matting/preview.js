// Matte's result, over a backdrop and beside the original. nodes/host/preview.py makes the pictures.

import { addPanel, element, markStale } from "../panel.js";
import { followOutput } from "../results.js";
import { Stage, button, clamp, loadPicture, percent, viewUrl } from "./stage.js";
import { Warnings } from "./warnings.js";

const BACKDROPS = {
  checkerboard: "Over a checkerboard",
  black: "Over black",
  white: "Over white",
  green: "Over green",
  alpha: "Alpha alone",
};
const WHOLE = { zoom: 1, x: 0.5, y: 0.5 };
const MAX_PIXEL_SIZE = 32; // on the node, of one of the image's
const EDGE_PIXELS = 192; // how many of the image's pixels the zoom on the edge shows across

export class MattePreview {
  stage = new Stage();
  /** The same area as the stage's frame, cut off at the wipe. */
  original = element("div", { className: "ws-frame" });
  status = element("p", { className: "ws-status" });
  warnings = new Warnings((indices) => this.jump(indices));
  frames = [];
  position = 0;
  /** The zoom over the fitted size, and the point in the middle as shares of the picture. */
  view = WHOLE;
  /** The share of the stage that shows the original, or null. */
  wipe = null;

  constructor(node) {
    this.node = node;
    const { stage } = this;
    const divider = element("div", { className: "ws-divider" });
    stage.element.append(element("div", { className: "ws-original" }, this.original), divider);
    stage.element.classList.add("ws-preview");
    const panel = addPanel(node, "preview", { minHeight: 200, width: 380 });
    panel.append(stage.element, this.stepper(), this.tools(), this.warnings.element);
    node.setSize([node.size[0], node.size[1] + 160]);
    followOutput(
      node,
      (output) => this.take(output),
      (reason) => markStale(panel, reason),
    );
    this.listen();
    this.say("The cut-out shows here after a run.");
  }

  say(text) {
    this.stage.say(text);
    this.draw();
  }

  tools() {
    this.swatches = Object.entries(BACKDROPS).map(([name, title]) => {
      const swatch = button(name === "alpha" ? "α" : "", title, () => {
        this.node.properties.backdrop = name;
        this.draw();
      });
      swatch.classList.add("ws-swatch");
      swatch.dataset.backdrop = name;
      return swatch;
    });
    this.compare = button("Compare", "Wipe between the original and the cut-out", () => {
      this.wipe = this.wipe === null ? 0.5 : null;
      this.draw();
    });
    this.edge = button("Edge", "Zoom on the softest edge. A double click zooms anywhere.", () =>
      this.view.zoom > 1 ? this.look(WHOLE) : this.lookAtEdge(),
    );
    const tools = [...this.swatches, this.status, this.compare, this.edge];
    return element("div", { className: "ws-tools" }, ...tools);
  }

  stepper() {
    const oninput = () => this.show(this.slider.valueAsNumber);
    this.slider = element("input", { type: "range", min: 0, ariaLabel: "Image", oninput });
    this.counter = element("span", { className: "ws-counter" });
    const back = button("‹", "Previous image", () => this.step(-1));
    const forth = button("›", "Next image", () => this.step(1));
    const parts = [back, this.slider, forth, this.counter];
    return (this.steps = element("div", { className: "ws-tools", hidden: true }, ...parts));
  }

  take({ matte_preview = [], report }) {
    this.frames = matte_preview;
    this.warnings.show(report?.[0]);
    this.steps.hidden = matte_preview.length < 2;
    this.slider.max = matte_preview.length - 1;
    if (matte_preview.length) this.show(Math.min(this.position, matte_preview.length - 1));
    else this.say("No preview could be written. ComfyUI's log says why.");
  }

  listen() {
    const { stage } = this;
    stage.onKeys({ ArrowLeft: () => this.step(-1), ArrowRight: () => this.step(1) });
    stage.onPress((press) => {
      const isPan = this.view.zoom > 1 && !press.target.matches(".ws-divider");
      const held = stage.locate(press);
      return { move: (event) => (isPan ? this.hold(held, event) : this.wipeTo(event)) };
    });
    stage.element.addEventListener("dblclick", (event) => {
      event.stopPropagation();
      if (this.view.zoom > 1) this.look(WHOLE);
      else if (stage.size) this.zoomAt(event, this.closeZoom());
    });
    stage.element.dataset.captureWheel = true; // once clicked; until then it moves the graph
    stage.element.addEventListener("wheel", (event) => {
      if (!stage.size || event.ctrlKey || document.activeElement !== stage.element) return;
      event.preventDefault();
      this.zoomAt(event, this.view.zoom * 2 ** clamp(-event.deltaY / 300, -0.5, 0.5));
    });
  }

  step(by) {
    const count = this.frames.length;
    if (count) this.show((this.position + by + count) % count);
  }

  /** Show the first of some images that has a preview. */
  jump(indices) {
    const positions = new Map(this.frames.map(({ index }, position) => [index, position]));
    const found = indices.find((index) => positions.has(index));
    if (found !== undefined) this.show(positions.get(found));
  }

  async show(position) {
    const { stage } = this;
    const frame = this.frames[(this.slider.value = this.position = position)];
    const parts = frame.detail ? [frame, frame.detail] : [frame];
    const load = (kind) => Promise.all(parts.map((part) => loadPicture(viewUrl(part[kind]))));
    const [cutouts, originals] = await Promise.all([load("cutout"), load("original")]);
    if (frame !== this.frames[this.position]) return; // the user has stepped on
    this.counter.textContent = `${frame.index + 1} / ${frame.of}`;
    this.warnings.mark(frame.index);
    if ([...cutouts, ...originals].includes(null)) {
      return this.say("This preview has been cleared away. Change an input and run again.");
    }
    const isSameSize = stage.size?.width === frame.width && stage.size.height === frame.height;
    stage.setSize(frame.width, frame.height);
    if (frame.detail) {
      for (const pictures of [cutouts, originals]) stage.place(pictures[1], frame.detail);
      cutouts[0].style.clipPath = allBut(frame.detail, frame); // or soft alpha would add up
    }
    stage.frame.replaceChildren(...cutouts);
    this.original.replaceChildren(...originals);
    if (this.view.isEdge) this.lookAtEdge();
    else this.look(isSameSize ? this.view : WHOLE);
  }

  /** How large one of the image's pixels is on the node when all of it shows. */
  get fittedScale() {
    const { element, size } = this.stage;
    return Math.min(element.clientWidth / size.width, element.clientHeight / size.height) || 1;
  }

  closeZoom() {
    return Math.max(3, this.stage.element.clientWidth / EDGE_PIXELS / this.fittedScale);
  }

  lookAtEdge() {
    const { edge, width, height } = this.frames[this.position];
    this.look({ zoom: this.closeZoom(), x: edge.x / width, y: edge.y / height, isEdge: true });
  }

  zoomAt(event, zoom) {
    const held = this.stage.locate(event);
    const most = Math.max(3, MAX_PIXEL_SIZE / this.fittedScale);
    this.look({ ...this.view, zoom: clamp(zoom, 1, most) });
    this.hold(held, event);
  }

  /** Move the picture so that its point `held` lies under the pointer. */
  hold(held, event) {
    const { view, stage } = this;
    const under = stage.locate(event);
    const x = view.x + (held.x - under.x) / stage.size.width;
    this.look({ zoom: view.zoom, x, y: view.y + (held.y - under.y) / stage.size.height });
  }

  /** Take a view, but show no more of the space around the picture than must be. */
  look(view) {
    const { element, size } = this.stage;
    const scale = this.fittedScale * view.zoom;
    const inside = (share, shown) => (shown < 1 ? clamp(share, shown / 2, 1 - shown / 2) : 0.5);
    const x = inside(view.x, element.clientWidth / (size.width * scale));
    const y = inside(view.y, element.clientHeight / (size.height * scale));
    this.view = { ...view, x, y };
    element.classList.toggle("ws-pixels", view.zoom > 1 && scale >= 4);
    this.draw();
  }

  wipeTo({ clientX }) {
    const { left, width } = this.stage.element.getBoundingClientRect();
    this.wipe = clamp((clientX - left) / width, 0, 1);
    this.draw();
  }

  draw() {
    const { view, wipe } = this;
    const { element, size } = this.stage;
    const chosen = this.node.properties.backdrop;
    const backdrop = chosen in BACKDROPS ? chosen : "checkerboard";
    element.dataset.backdrop = backdrop;
    element.classList.toggle("ws-wiping", wipe !== null);
    element.classList.toggle("ws-zoomed", view.zoom > 1);
    for (const name of ["zoom", "x", "y"]) element.style.setProperty(`--${name}`, view[name]);
    element.style.setProperty("--wipe", percent(wipe ?? 0));
    for (const swatch of this.swatches) swatch.ariaPressed = swatch.dataset.backdrop === backdrop;
    this.compare.ariaPressed = wipe !== null;
    this.edge.ariaPressed = view.zoom > 1;
    for (const tool of [...this.swatches, this.compare, this.edge]) tool.disabled = !size;
    this.status.textContent = size ? `${size.width} × ${size.height}` : "";
  }
}

/** Return a clip path that leaves out a rectangle, less a pixel all round to hide the seam. */
function allBut({ x, y, width, height }, size) {
  const sides = (start, length, total) => [
    `calc(${percent(start / total)} + 1px)`,
    `calc(${percent((start + length) / total)} - 1px)`,
  ];
  const [left, right] = sides(x, width, size.width);
  const [top, bottom] = sides(y, height, size.height);
  const hole = `${left} ${top}, ${right} ${top}, ${right} ${bottom}, ${left} ${bottom}`;
  return `polygon(evenodd, 0 0, 100% 0, 100% 100%, 0 100%, 0 0, ${hole}, ${left} ${top})`;
}
