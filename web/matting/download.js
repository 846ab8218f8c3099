// The Download button of a loader node. The server does the work, and any page can watch it.

import { app } from "../../../scripts/app.js";
import { clearErrors, showError } from "../errors.js";
import { addPanel, element, widgetOf } from "../panel.js";
import { callServer } from "../server.js";
import { button } from "./stage.js";

const POLL_MS = 300;

/** Tell whether the file that a loader names is on the disk, as of ComfyUI's last refresh. */
export function hasFile(loader) {
  const { value, options } = widgetOf(loader, "file");
  return options.values.includes(value) && !value.endsWith("(not downloaded)");
}

export class Download {
  choice = element("select", { className: "ws-tool", ariaLabel: "Model to download" });
  bar = element("progress", { hidden: true });
  button = button("Download", "Fetch this model from Hugging Face", () => this.press());
  /** The file that is on its way. */
  running = null;

  constructor(node, kind) {
    Object.assign(this, { node, kind });
    const row = element("div", { className: "ws-tools ws-download" });
    row.append(this.choice, this.bar, this.button);
    addPanel(node, "download", { minHeight: 24, isRow: true }).append(row);
    this.list().catch(() => {}); // a press says why
  }

  /** Offer the models, starting with the one that the workflow names. */
  async list() {
    const states = await this.states("downloads");
    this.offer(states);
    const named = states.find(({ file }) => file === widgetOf(this.node, "file").value);
    const running = states.find((state) => state.running);
    this.choice.value = (running ?? named ?? states[0]).file;
    if (running) this.watch("downloads");
  }

  offer(states) {
    const chosen = this.choice.value;
    this.choice.replaceChildren(...states.map((state) => new Option(label(state), state.file)));
    this.choice.value = chosen;
  }

  async states(route, body) {
    return (await callServer(route, body)).filter(({ kind }) => kind === this.kind);
  }

  async press() {
    clearErrors();
    try {
      if (!this.choice.value) await this.list();
      if (this.running) await callServer(`downloads/${this.running}/cancel`, {});
      else this.watch(`downloads/${this.choice.value}`, {});
    } catch ({ message }) {
      showError(this.node, message);
    }
  }

  /** Follow a download, which a `body` starts. One from elsewhere replaces only a missing file. */
  async watch(route, body) {
    const file = (this.running = this.choice.value);
    const stateOf = async (...call) => {
      const states = await this.states(...call);
      this.offer(states);
      return states.find((state) => state.file === file);
    };
    try {
      this.draw(0);
      let state = await stateOf(route, body);
      while (state.running) {
        this.draw(state.done);
        await new Promise((resolve) => setTimeout(resolve, POLL_MS));
        state = await stateOf("downloads");
      }
      if (state.error) throw new Error(state.error);
      if (state.present && (body || !hasFile(this.node))) await this.select(file);
    } catch ({ message }) {
      if (this.node.graph) showError(this.node, message);
    }
    this.running = null;
    this.draw();
  }

  async select(file) {
    const { node } = this;
    await app.refreshComboInNodes();
    if (!node.graph) return;
    const widget = widgetOf(node, "file");
    const before = widget.value;
    app.canvas.emitBeforeChange();
    node.mode = LiteGraph.ALWAYS; // a template may hold it bypassed until it is wanted
    widget.value = file;
    widget.callback?.(file);
    node.onWidgetChanged?.("file", file, before, widget); // takes away the mark of a missing model
    app.canvas.emitAfterChange();
    node.setDirtyCanvas(true, true);
  }

  draw(done) {
    this.bar.hidden = !this.running;
    this.bar.value = done ?? 0;
    this.choice.disabled = Boolean(this.running);
    this.button.textContent = this.running ? `Cancel (${Math.floor(done * 100)} %)` : "Download";
  }
}

function label({ file, size, present }) {
  const remark = present ? "downloaded" : size;
  return file.replace(".safetensors", "") + (remark ? ` (${remark})` : "");
}
