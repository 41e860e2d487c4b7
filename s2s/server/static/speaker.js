import { decode, WIRE_RATE } from "./pcm.js";
import { Resampler } from "./resampler.js";

export class Speaker {
  #port;
  #resampler;
  #silencing = [];
  /** Hears what is being played. */
  analyser;

  /** `onBusy` learns whether there is sound left to play. */
  constructor(context, onBusy) {
    const node = new AudioWorkletNode(context, "playback", { numberOfInputs: 0, outputChannelCount: [1] });
    this.analyser = new AnalyserNode(context);
    node.connect(this.analyser);
    node.connect(context.destination);
    this.#resampler = new Resampler(WIRE_RATE, context.sampleRate);
    this.#port = node.port;
    this.#port.onmessage = ({ data }) =>
      "busy" in data ? onBusy(data.busy) : this.#silencing.shift()(data.dropped);
  }

  play(audio) {
    this.#port.postMessage(["play", this.#resampler.push(decode(audio))]);
  }

  /** The reply is whole: play its last samples too. */
  flush() {
    this.#port.postMessage(["play", this.#resampler.flush()]);
  }

  /** Fade out, and keep what has not been played. */
  pause() {
    this.#port.postMessage(["pause"]);
  }

  resume() {
    this.#port.postMessage(["resume"]);
  }

  /** Fade out, drop the rest and end a pause. Resolves to the seconds dropped. */
  silence() {
    this.#resampler.reset();
    this.#port.postMessage(["silence"]);
    return new Promise((resolve) => this.#silencing.push(resolve));
  }
}
