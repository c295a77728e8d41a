// One source's pictures. Each is asked for when the last has come, so nothing queues up for a slow viewer.

import { sleep } from "./dom.js";

const FRAME_MS = 1000 / 30;
const PATIENCE_MS = 10000;
const WIDTHS = [320, 480, 640, 960, 1280, 1920]; // Few, so that viewers share pictures.

const shown = () => new Promise(requestAnimationFrame); // A hidden tab waits here.

// Three of a browser's six connections to a host, so that the status and a clip always get through.
const lanes = { free: 3, waiting: [] };
async function inTurn(work) {
  if (lanes.free) lanes.free--;
  else await new Promise((resolve) => lanes.waiting.push(resolve));
  try {
    return await work();
  } finally {
    if (lanes.waiting.length) lanes.waiting.shift()();
    else lanes.free++;
  }
}

export class Feed {
  askedAt; // When the picture on the canvas was asked for.
  absent = false; // The server had no picture to give.
  #tag;
  #lastWidth; // At which a finished source's last picture was asked for.
  #widest = WIDTHS.length - 1;

  // `wanted` gives "live", "last" or nothing.
  constructor(canvas, url, wanted, onPicture) {
    Object.assign(this, { canvas, url, wanted, onPicture });
  }

  async play() {
    while (this.canvas.isConnected) {
      await shown();
      const wanted = this.wanted();
      const due = wanted === "live" || (wanted === "last" && !(this.#width() <= this.#lastWidth));
      const pause = sleep(due ? FRAME_MS : 200);
      if (due) await inTurn(() => this.#fetch(wanted === "last")).catch(() => sleep(500));
      await pause;
    }
  }

  #width() {
    const { width, height, clientWidth, clientHeight } = this.canvas;
    const seen = Math.min(clientWidth, (clientHeight * width) / height) * devicePixelRatio;
    return WIDTHS.slice(0, this.#widest).find((one) => one >= seen * 0.9) ?? WIDTHS[this.#widest];
  }

  async #fetch(last) {
    const [width, askedAt] = [this.#width(), performance.now()];
    const headers = this.#tag ? { "If-None-Match": this.#tag } : {};
    try {
      const response = await fetch(`${this.url}?width=${width}`, { headers, signal: AbortSignal.timeout(PATIENCE_MS) });
      if (response.ok) this.#draw(await createImageBitmap(await response.blob()), response, askedAt);
      this.absent = !response.ok && response.status !== 304;
      this.#lastWidth = last ? (this.absent ? Infinity : width) : undefined;
      if (this.absent) throw new Error(response.statusText);
    } finally {
      // On a slow link, smaller pictures are better than older ones.
      const took = performance.now() - askedAt;
      if (took > 1500) this.#widest = Math.max(WIDTHS.findLastIndex((one) => one < width * Math.sqrt(1000 / took)), 0);
      else if (took < 300 && this.askedAt === askedAt) this.#widest = Math.min(this.#widest + 1, WIDTHS.length - 1);
    }
  }

  #draw(picture, response, askedAt) {
    [this.canvas.width, this.canvas.height] = [picture.width, picture.height];
    this.canvas.getContext("bitmaprenderer").transferFromImageBitmap(picture);
    [this.#tag, this.askedAt] = [response.headers.get("ETag"), askedAt];
    this.onPicture();
  }
}
