// On the audio thread: gathers the microphone's samples into packets.

const PACKET_SECONDS = 0.02;

class Capture extends AudioWorkletProcessor {
  #packet = new Float32Array(Math.round(PACKET_SECONDS * sampleRate));
  #filled = 0;

  process([[samples = []]]) {
    for (const sample of samples) {
      this.#packet[this.#filled++] = sample;
      if (this.#filled === this.#packet.length) {
        this.port.postMessage(this.#packet);
        this.#filled = 0;
      }
    }
    return true;
  }
}

registerProcessor("capture", Capture);
