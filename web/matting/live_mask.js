// The segmenter's mask over the Prompt Editor's picture. nodes/matting/live_mask.py makes it.

import { element } from "../panel.js";
import { callServer } from "../server.js";
import { loadPicture } from "./stage.js";

export class LiveMask {
  tint = element("div");
  element = element("div", { className: "ws-mask", hidden: true }, this.tint);
  question = null;
  /** The last one that came for this image and segmenter: `notes` and `candidates`, or `error`. */
  answer = null;
  isWaiting = false;

  constructor(onAnswer) {
    this.onAnswer = onAnswer;
  }

  /** Show the mask for an image and a prompt, or none for null. */
  show(question) {
    if (JSON.stringify(question) === JSON.stringify(this.question)) return;
    const subject = (asked) => `${asked?.segmenter} ${asked?.subfolder} ${asked?.filename}`;
    if (subject(question) !== subject(this.question)) this.take(null);
    this.question = question;
    if (!this.isWaiting) this.ask();
  }

  /** Ask one question at a time, and drop an answer if the question has changed meanwhile. */
  async ask() {
    this.element.ariaBusy = this.isWaiting = true;
    for (let asked = null; this.question && this.question !== asked; ) {
      asked = this.question;
      const answer = await callServer("mask", asked).catch(({ message }) => ({ error: message }));
      if (answer.mask) await loadPicture(answer.mask); // or the tint would blink
      if (this.question === asked) this.take(answer);
    }
    this.element.ariaBusy = this.isWaiting = false;
    queueMicrotask(this.onAnswer);
  }

  take(answer) {
    this.answer = answer;
    this.element.hidden = !answer?.mask;
    if (answer?.mask) this.tint.style.maskImage = `url("${answer.mask}")`;
  }
}
