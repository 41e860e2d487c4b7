import { Problem } from "./notices.js";
import { encode, WIRE_RATE } from "./pcm.js";
import { Resampler } from "./resampler.js";

const WANTED = { echoCancellation: true, noiseSuppression: true, autoGainControl: true, channelCount: 1 };
const PROBLEMS = {
  NotAllowedError: [
    "The microphone is blocked",
    "Allow it in this site’s settings, beside the address, and press again.",
  ],
  NotFoundError: ["There is no microphone", "Connect one and press again, or type instead."],
  NotReadableError: ["The microphone is busy", "Close whatever else is using it, and press again."],
};

export class Microphone {
  #context;
  #node;
  #source;
  #resampler;
  #wakeLock;
  /** Hears what is being sent. */
  analyser;

  constructor(context, onAudio) {
    this.#context = context;
    this.#resampler = new Resampler(context.sampleRate, WIRE_RATE);
    const mono = { numberOfOutputs: 0, channelCount: 1, channelCountMode: "explicit" };
    this.#node = new AudioWorkletNode(context, "capture", mono);
    this.#node.port.onmessage = ({ data }) => this.isOpen && onAudio(encode(this.#resampler.push(data)));
    this.analyser = new AnalyserNode(context);
  }

  get isOpen() {
    return Boolean(this.#source);
  }

  /** `onEnded` is called if the device goes away, or the permission is withdrawn. */
  async open(onEnded) {
    const stream = await navigator.mediaDevices.getUserMedia({ audio: WANTED }).catch((error) => {
      throw new Problem(...(PROBLEMS[error.name] ?? ["The microphone would not open", error.message]));
    });
    stream.getTracks()[0].onended = onEnded;
    this.#source = this.#context.createMediaStreamSource(stream);
    this.#source.connect(this.#node);
    this.#source.connect(this.analyser);
    // Nobody touches the screen in a hands-free call, and a phone that sleeps would end it.
    this.#wakeLock = navigator.wakeLock?.request().catch(() => null);
  }

  close() {
    this.#source?.mediaStream.getTracks()[0].stop();
    this.#source?.disconnect();
    this.#source = null;
    this.#resampler.reset();
    this.#wakeLock?.then((lock) => lock?.release());
  }
}
