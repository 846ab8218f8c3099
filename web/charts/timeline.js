// A pipeline's schedule: stages down, time across. What is left blank is the bubble.

import { legend } from "./bars.js";
import { svg } from "./dom.js";
import { joined, largest, seconds, whole } from "./format.js";
import { bottomLabel, boxes, leftLabel, plot, roundStep, ticks } from "./plot.js";

const KINDS = { forward: "blue", backward: "teal", update: "amber" };
const DIGIT_WIDTH = 6; // pixels
const MAX_STAGE_HEIGHT = 66;

export const microseconds = (value) => seconds(value / 1e6);

export function timelinePanel(timeline) {
  const { stages, end_us: end, micro_batches: all, shown_micro_batches: shown } = timeline;
  const key = Object.entries(KINDS).map(([name, colour]) => ({ name, colour }));
  const batches =
    shown < all ? `Drawn for ${whole(shown)} of the ${whole(all)} micro-batches.` : "";
  const isInterleaved = stages[0].some(([, , chunk]) => chunk > 0);
  const reading = isInterleaved ? "Odd virtual stages are paler." : "Stages down, time across.";
  const describe = (x, y) => {
    const stage = Math.floor(y * stages.length);
    const slot = stages[stage].find(([, , , from, to]) => from <= x * end && x * end < to);
    if (!slot) return `Stage ${stage} waits`;
    const [kind, batch, chunk, from, to] = slot;
    const subject = [batch != null && `micro-batch ${batch}`, chunk > 0 && `chunk ${chunk}`];
    return joined(`Stage ${stage}`, ...subject, `${kind} ${microseconds(to - from)}`);
  };
  const picture = plot({
    label: "The pipeline's timeline",
    hint: `${reading} ${batches}`,
    draw: (width, height) => draw(stages, end || 1, [width, height]),
    describe,
    maxHeight: stages.length * MAX_STAGE_HEIGHT,
  });
  return [legend([...key, { name: "idle", colour: "wash" }]), picture];
}

function draw(stages, end, [width, height]) {
  const pitch = height / stages.length;
  const tall = pitch > 4 ? pitch - Math.max(1, Math.min(6, pitch / 8)) : pitch;
  const x = (time) => (width * time) / end;
  const slots = stages.flatMap((list, stage) =>
    list.map(([kind, batch, chunk, from, to]) => {
      const wide = x(to - from);
      return {
        kind,
        batch,
        chunk,
        box: [x(from), stage * pitch, wide > 4 ? wide - 0.7 : wide, tall],
      };
    }),
  );
  const bars = Object.entries(KINDS).flatMap(([kind, colour]) =>
    [1, 0.65].map((opacity, parity) => {
      const alike = slots.filter((slot) => slot.kind === kind && slot.chunk % 2 === parity);
      return boxes(
        alike.map((slot) => slot.box),
        colour,
        opacity,
      );
    }),
  );
  const labelWidth = `${largest(slots.map((slot) => slot.batch))}`.length * DIGIT_WIDTH;
  const labelled = ["forward", "backward"].filter((kind) => {
    return tall > 11 && slots.every((slot) => slot.kind !== kind || slot.box[2] >= labelWidth);
  });
  const numbers = slots
    .filter(({ kind }) => labelled.includes(kind))
    .map(({ batch, box: [left, top, wide] }) => {
      return svg("text.inside", { x: left + wide / 2, y: top + tall / 2 + 3.5 }, `${batch}`);
    });
  const step = roundStep(Math.max(1, 14 / pitch));
  return [
    boxes(
      stages.map((_, stage) => [0, stage * pitch, width, tall]),
      "wash",
    ),
    bars,
    numbers,
    stages.flatMap((_, stage) =>
      stage % step ? [] : leftLabel(stage * pitch + tall / 2, `${stage}`),
    ),
    ticks(end, (end * 60) / width).map((at) =>
      bottomLabel(x(at), [width, height], microseconds(at)),
    ),
  ];
}
