// A windowed-sinc resampler for streams. With it the audio context keeps the device's own rate,
// which is the only one at which every browser takes a microphone.

const ZERO_CROSSINGS = 16;

const gcd = (a, b) => (b ? gcd(b, a % b) : a);
const sinc = (x) => (x ? Math.sin(Math.PI * x) / (Math.PI * x) : 1);
const blackman = (x) => 0.42 + 0.5 * Math.cos(Math.PI * x) + 0.08 * Math.cos(2 * Math.PI * x);

export class Resampler {
  #filters; // one for each place between two input samples where an output sample can fall
  #step;
  #reach;
  #input;
  #position;

  constructor(from, to) {
    const places = to / gcd(from, to);
    const cutoff = 0.92 * Math.min(1, to / from);
    const reach = Math.ceil(ZERO_CROSSINGS / cutoff);
    this.#filters = Array.from({ length: places }, (_, place) =>
      Float32Array.from({ length: 2 * reach }, (_, tap) => {
        const distance = tap - reach + 1 - place / places;
        return cutoff * sinc(cutoff * distance) * blackman(distance / reach);
      }),
    );
    this.#step = from / gcd(from, to);
    this.#reach = reach;
    this.reset();
  }

  push(samples) {
    const input = new Float32Array(this.#input.length + samples.length);
    input.set(this.#input);
    input.set(samples, this.#input.length);
    const places = this.#filters.length;
    const end = (input.length - 2 * this.#reach + 1) * places;
    const output = new Float32Array(Math.max(0, Math.ceil((end - this.#position) / this.#step)));
    for (let index = 0; index < output.length; index++, this.#position += this.#step) {
      const start = Math.floor(this.#position / places);
      const filter = this.#filters[this.#position % places];
      let sum = 0;
      for (let tap = 0; tap < filter.length; tap++) sum += filter[tap] * input[start + tap];
      output[index] = sum;
    }
    this.#input = input.subarray(Math.floor(this.#position / places));
    this.#position %= places;
    return output;
  }

  /** The last samples of a stream. What is pushed next starts another. */
  flush() {
    const last = this.push(new Float32Array(this.#reach));
    this.reset();
    return last;
  }

  reset() {
    this.#input = new Float32Array(this.#reach - 1);
    this.#position = 0;
  }
}
