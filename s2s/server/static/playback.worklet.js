// On the audio thread: plays each sample as soon as it comes. The server sends ahead, so no buffer is kept.

const FADE = Math.round(0.008 * sampleRate);

class Playback extends AudioWorkletProcessor {
  #queue = [];
  #read = 0; // samples of the first chunk that have been played
  #paused = false;
  #gain = FADE; // from 0 to FADE
  #last = 0;
  #busy = false;

  constructor() {
    super();
    this.port.onmessage = ({ data: [command, samples] }) => this[command](samples);
  }

  play(samples) {
    if (samples.length) this.#queue.push(samples);
  }

  pause() {
    this.#paused = true;
  }

  resume() {
    this.#paused = false;
  }

  silence() {
    const unplayed = this.#queue.reduce((sum, chunk) => sum + chunk.length, -this.#read);
    const fade = new Float32Array(Math.min(unplayed, this.#gain));
    this.#paused = true;
    for (let index = 0; index < fade.length; index++) fade[index] = this.#next();
    this.#queue = [];
    this.#read = 0;
    this.#gain = FADE;
    this.#paused = false;
    this.play(fade);
    this.port.postMessage({ dropped: (unplayed - fade.length) / sampleRate });
  }

  process(_, [[output]]) {
    for (let index = 0; index < output.length; index++) output[index] = this.#next();
    if (this.#busy !== this.#queue.length > 0) {
      this.#busy = !this.#busy;
      this.port.postMessage({ busy: this.#busy });
    }
    return true;
  }

  #next() {
    this.#gain = this.#paused ? Math.max(0, this.#gain - 1) : Math.min(FADE, this.#gain + 1);
    const chunk = this.#queue[0];
    // Running dry in mid-word would click, so the last value dies away.
    if (!chunk || !this.#gain) return (this.#last *= 0.95);
    this.#last = (chunk[this.#read++] * this.#gain) / FADE;
    if (this.#read === chunk.length) {
      this.#queue.shift();
      this.#read = 0;
    }
    return this.#last;
  }
}

registerProcessor("playback", Playback);
