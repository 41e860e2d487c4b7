// The last few seconds of each side's loudness, and the halo around the talk button.

import { byId } from "./dom.js";

const TICK_MS = 60;
const QUIETEST_DB = -55;
const LOUDEST_DB = -12;
const PITCH = 5; // CSS pixels from one stroke to the next
const STROKES = 60;

const stillness = matchMedia("(prefers-reduced-motion: reduce)");

class Meter {
  #canvas;
  #levels = new Array(STROKES).fill(0); // newest first
  #samples = new Float32Array(2048);

  constructor(canvas) {
    this.#canvas = canvas;
    new ResizeObserver(() => this.#draw()).observe(canvas);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.#draw());
  }

  /** Takes a reading, from 0 to 1. */
  read(analyser) {
    analyser.getFloatTimeDomainData(this.#samples);
    const power = this.#samples.reduce((sum, sample) => sum + sample * sample, 0) / this.#samples.length;
    const level = Math.max(
      0,
      Math.min(1, (10 * Math.log10(power) - QUIETEST_DB) / (LOUDEST_DB - QUIETEST_DB)),
    );
    if (level || this.#levels.some(Boolean)) {
      this.#levels = stillness.matches ? this.#levels.fill(level) : [level, ...this.#levels.slice(0, -1)];
      this.#draw();
    }
    return level;
  }

  #draw() {
    const canvas = this.#canvas;
    const { clientWidth: width, clientHeight: height } = canvas;
    canvas.width = width * devicePixelRatio;
    canvas.height = height * devicePixelRatio;
    const pen = canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.fillStyle = getComputedStyle(canvas).color;
    this.#levels.slice(0, width / PITCH).forEach((level, age) => {
      const length = Math.max(2, level * level * height);
      pen.globalAlpha = level ? 1 : 0.35;
      pen.beginPath();
      pen.roundRect(width - (age + 1) * PITCH + 2, (height - length) / 2, 3, length, 1.5);
      pen.fill();
    });
  }
}

const user = new Meter(byId("user-meter"));
const agent = new Meter(byId("agent-meter"));

export function startMeters(microphone, speaker) {
  setInterval(() => {
    if (document.hidden) return;
    const level = Math.max(user.read(microphone.analyser), agent.read(speaker.analyser));
    byId("talk").style.setProperty("--level", level.toFixed(2));
  }, TICK_MS);
}
