// The frame around every chart. A chart is a function from a report's JSON to
// {title, subtitle, verdict: [text, tone], figures: [[label, value, detail]], panels, notes},
// where `panels` maps each heading to a function that builds its elements.

import { html } from "./dom.js";

const CONFIRM_MILLISECONDS = 1500;

/** One panel at a time, for a node. `choice.tab` outlives the view, and so a new run. */
export function tabbedView(chart, report, choice) {
  const content = chart(report);
  const panels = panelsOf(content);
  if (content.notes?.length) panels.set(`Notes (${content.notes.length})`, () => notes(content));
  const body = html(".body");
  const built = new Map();
  const tabs = [...panels.keys()].map((name) =>
    html("button", { role: "tab", click: () => select((choice.tab = name)) }, name),
  );
  function select(name) {
    if (!built.has(name)) built.set(name, html(".panel", { role: "tabpanel" }, panels.get(name)()));
    for (const tab of tabs) tab.setAttribute("aria-selected", tab.textContent === name);
    body.replaceChildren(built.get(name));
  }
  select(panels.has(choice.tab) ? choice.tab : tabs[0].textContent);
  const bar = tabs.length > 1 && html(".tabs", { role: "tablist" }, tabs);
  return html(".ws-chart", heading(content, report), bar, body);
}

/** All panels at once, for a page. */
export function pageView(chart, report) {
  const content = chart(report);
  const cards = [...panelsOf(content)].map(([name, build]) =>
    html("section", html("h2", name), html(".panel", build())),
  );
  return html(".ws-chart", heading(content, report), html(".cards", cards), notes(content));
}

const panelsOf = ({ panels }) => new Map(Object.entries(panels).filter(([, build]) => build));
const notes = (content) =>
  html(
    "ul.notes",
    content.notes?.map((note) => html("li", note)),
  );

function heading({ title, subtitle, verdict, figures = [] }, report) {
  const tiles = figures
    .filter(Boolean)
    .map(([label, value, detail]) =>
      html(".tile", { title: detail }, html("b", value), html("span", label)),
    );
  return [
    html(
      "header",
      html(
        ".titles",
        html("h1", { title }, title),
        subtitle && html("p", { title: subtitle }, subtitle),
      ),
      verdict && html(`span.verdict.${verdict[1]}`, verdict[0]),
      copyButton("Copy JSON", () => JSON.stringify(report, null, 2)),
    ),
    tiles.length > 0 && html(".tiles", tiles),
  ];
}

export function copyButton(label, text, title) {
  const button = html("button.copy", label, {
    title,
    click: async () => {
      button.style.minWidth = `${button.offsetWidth}px`;
      button.textContent = (await copy(text())) ? "Copied" : "Refused";
      setTimeout(() => (button.textContent = label), CONFIRM_MILLISECONDS);
    },
  });
  return button;
}

async function copy(text) {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    // A ComfyUI on another machine is plain HTTP, which has no navigator.clipboard.
    const supply = (event) => {
      event.clipboardData.setData("text/plain", text);
      event.preventDefault();
      event.stopImmediatePropagation(); // or ComfyUI would copy the selected nodes
    };
    window.addEventListener("copy", supply, true);
    const isCopied = document.execCommand("copy");
    window.removeEventListener("copy", supply, true);
    return isCopied;
  }
}
