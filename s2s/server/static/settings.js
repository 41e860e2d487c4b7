// The voice and the instructions. The browser remembers them; left empty, each is the server's own.

import { byId } from "./dom.js";

export class Settings {
  #chosen = { voice: "", instructions: "" };
  #defaults;

  constructor(onChange) {
    try {
      Object.assign(this.#chosen, JSON.parse(localStorage.getItem("s2s")));
    } catch {} // storage is turned off
    byId("instructions").value = this.#chosen.instructions;
    byId("settings").addEventListener("close", () => {
      this.#chosen = { voice: byId("voice").value, instructions: byId("instructions").value.trim() };
      onChange();
      try {
        localStorage.setItem("s2s", JSON.stringify(this.#chosen));
      } catch {}
    });
  }

  /** What the server has: its new session, and its voices. */
  offer(session, voices) {
    this.#defaults = { voice: session.audio.output?.voice, instructions: session.instructions };
    if (!voices.includes(this.#chosen.voice)) this.#chosen.voice = "";
    byId("voice").replaceChildren(new Option("Default", ""), ...voices.map((name) => new Option(name, name)));
    byId("voice").value = this.#chosen.voice;
    byId("instructions").placeholder = session.instructions ?? "";
  }

  /** For `session.update`. */
  get session() {
    const { voice, instructions } = this.#chosen;
    return {
      type: "realtime",
      instructions: instructions || this.#defaults.instructions,
      // Browsers keep their audio worklets from insecure pages, as they do the microphone.
      output_modalities: [isSecureContext ? "audio" : "text"],
      audio: { input: { transcription: {} }, output: { voice: voice || this.#defaults.voice } },
    };
  }
}
