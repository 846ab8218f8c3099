// Lets a template run on a fresh install, by uploading the sample pictures that it loads.

import { api } from "../../scripts/api.js";
import { app } from "../../scripts/app.js";

const uploaded = new Set();

/** Return the name in the input folder: a new one if the user has another file of this name. */
async function upload(sample) {
  const file = await fetch(api.fileURL(`/weightsmith/samples/${encodeURIComponent(sample)}`));
  if (!file.ok) throw new Error(`Weightsmith has no sample ${sample}.`);
  const body = new FormData();
  body.append("image", await file.blob(), sample);
  const response = await api.fetchApi("/upload/image", { method: "POST", body });
  if (!response.ok) throw new Error(`Weightsmith could not upload the sample ${sample}.`);
  return (await response.json()).name;
}

app.registerExtension({
  name: "weightsmith.samples",
  async beforeConfigureGraph({ nodes = [] }) {
    for (const node of nodes.filter((node) => node.properties?.weightsmith_sample)) {
      const sample = node.properties.weightsmith_sample;
      delete node.properties.weightsmith_sample; // from here on it is the user's workflow
      node.widgets_values[0] = await upload(sample);
      uploaded.add(node.widgets_values[0]);
    }
  },
  loadedGraphNode(node) {
    // The list of files dates from when the page loaded, and one that it lacks counts as missing.
    const widget = node.widgets?.[0];
    const listed = widget?.options?.values;
    if (uploaded.has(widget?.value) && Array.isArray(listed) && !listed.includes(widget.value)) {
      listed.push(widget.value);
    }
  },
});
