// Memory Report: each device's memory, by the loaded models that hold it.

import { caption, gauge, legend, seriesColour } from "./bars.js";
import { html } from "./dom.js";
import { bytes, counted, joined, sum } from "./format.js";

const RAM = "cpu";

export default function memoryReport({ devices, models }) {
  return {
    title: `${bytes(devices[0].free_bytes)} free`,
    subtitle: models.length ? `${counted(models.length, "model")} loaded` : "No model is loaded",
    panels: { Devices: () => devices.map((device) => deviceGauge(device, models)) },
  };
}

function deviceGauge({ device, total_bytes: total, used_bytes: used, peak_bytes: peak }, models) {
  const parts = models
    .map((model, index) => {
      const on = model.device === device ? model.on_device_bytes : 0;
      const off = device === RAM ? model.off_device_bytes : 0;
      const name = off && !on ? `${model.name}, offloaded` : model.name;
      return { name, value: on + off, colour: seriesColour(index) };
    })
    .filter((part) => part.value > 0);
  // Weights that are mapped from their file count as held, but not as used.
  const rest = Math.max(0, used - sum(parts.map((part) => part.value)));
  parts.push({ name: parts.length ? "everything else" : "in use", value: rest, colour: "grey" });
  const usage = joined(
    `${bytes(used)} of ${bytes(total)}`,
    peak != null && `own peak ${bytes(peak)}`,
  );
  return html(
    ".group.device",
    caption(device === RAM ? "RAM" : device, usage),
    gauge(parts, bytes, total),
    legend(parts, bytes),
  );
}
