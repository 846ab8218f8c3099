// Elements are only ever built here, from nodes and text, so no name can become markup.

const SVG = "http://www.w3.org/2000/svg";

/** Show control codes, such as one that turns the writing direction round, as escapes. */
export function printable(text) {
  return text.replace(
    /[\p{Cc}\p{Cf}\p{Cs}]/gu,
    (char) => `\\u{${char.codePointAt(0).toString(16)}}`,
  );
}

/** `html("span.size.muted", {title}, ...children)`. False and null children are left out. */
export function html(selector, ...content) {
  const [tag, ...classes] = selector.split(".");
  return fill(document.createElement(tag || "div"), classes, content);
}

export function svg(selector, ...content) {
  const [tag, ...classes] = selector.split(".");
  return fill(document.createElementNS(SVG, tag), classes, content);
}

function fill(element, classes, content) {
  element.classList.add(...classes.filter(Boolean));
  for (const item of content.flat(Infinity)) {
    if (typeof item === "string") element.append(printable(item));
    else if (item instanceof Node) element.append(item);
    else if (item) setAttributes(element, item);
  }
  return element;
}

function setAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (name === "style") Object.assign(element.style, value);
    else if (value != null) element.setAttribute(name, printable(String(value)));
  }
}

/** Call `draw` whenever the element is shown at a new size. */
export function onResize(element, draw) {
  new ResizeObserver(() => {
    if (element.clientWidth && element.clientHeight)
      draw(element.clientWidth, element.clientHeight);
  }).observe(element);
}
