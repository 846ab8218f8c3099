// A list of any length, of which only the rows in view exist.

import { html, onResize } from "./dom.js";

const ROW_HEIGHT = 21;
const SPARE_ROWS = 6;

export class LongList {
  #items = [];
  #rows = new Map();
  #sheet = html(".sheet");
  #row;

  /** `row(item, index)` makes one row's element. */
  constructor(row, items = []) {
    this.#row = row;
    this.element = html(".list", { tabindex: 0, scroll: () => this.#draw() }, this.#sheet);
    onResize(this.element, () => this.#draw());
    this.show(items);
  }

  show(items) {
    this.#items = items;
    this.#rows.clear();
    this.#sheet.replaceChildren();
    this.#sheet.style.height = `${items.length * ROW_HEIGHT}px`;
    this.#draw();
  }

  focus(index) {
    this.#rows.get(index)?.focus({ preventScroll: true });
  }

  /** Rows that stay in view stay in place, and so keep the focus. */
  #draw() {
    const { scrollTop, clientHeight } = this.element;
    const first = Math.max(0, Math.floor(scrollTop / ROW_HEIGHT) - SPARE_ROWS);
    const last = Math.ceil((scrollTop + clientHeight) / ROW_HEIGHT) + SPARE_ROWS;
    const end = Math.min(last, this.#items.length);
    for (const [index, row] of this.#rows) {
      if (index >= first && index < end) continue;
      row.remove();
      this.#rows.delete(index);
    }
    for (let index = end - 1; index >= first; index--) {
      if (this.#rows.has(index)) continue;
      const row = this.#row(this.#items[index], index);
      Object.assign(row.style, { top: `${index * ROW_HEIGHT}px`, height: `${ROW_HEIGHT}px` });
      this.#sheet.insertBefore(row, this.#rows.get(index + 1) ?? null);
      this.#rows.set(index, row);
    }
  }
}

/** A name that loses its start when it is too long, because tensors differ at the end. */
export const tensorName = (name) => html("span.name.tail", { title: name }, html("bdi", name));
