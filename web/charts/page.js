// The page that --html writes.

import { pageView } from "./view.js";

export function showPage(chart, report) {
  document.body.append(pageView(chart, report));
  document.title = `${document.querySelector("h1").textContent} · Weightsmith`;
}
