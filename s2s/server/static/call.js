// One connection's worth of conversation: what each event of the protocol means for the page.

import { Connection } from "./connection.js";
import { Problem } from "./notices.js";

const COMMIT_PATIENCE_MS = 600;
const HARMLESS = [
  "response_cancel_not_active",
  "item_retrieve_invalid_item_id",
  "item_truncate_invalid_item_id",
];

export class Call {
  #page;
  #connection;
  #session;
  #itemOfResponse = new Map();
  #uncommitted = new Set();
  #greeted = Promise.withResolvers();

  hearing = false;
  replying = false;
  paused = false;

  /** `page` has the `transcript`, `settings` and `speaker`, and the callbacks that are used below. */
  constructor(secret, page) {
    this.#page = page;
    let lastError;
    const onEvent = (event) => {
      lastError = event.error;
      this.#handlers[event.type]?.(event);
      page.onChange();
    };
    const onLost = () => {
      this.#greeted.resolve();
      page.onLost(lastError?.message);
    };
    this.#connection = new Connection(secret, onEvent, onLost);
    /** Resolves once the session is set up, or has been lost. */
    this.ready = this.#connection.opened.then(() => this.#greeted.promise);
  }

  configure() {
    this.#connection.send("session.update", { session: this.#page.settings.session });
  }

  hear(audio) {
    this.#connection.send("input_audio_buffer.append", { audio });
  }

  type(text) {
    const id = `typed_${Math.random().toString(36).slice(2)}`;
    this.#page.transcript.entry(id, "user").write(text);
    this.stop();
    this.#add(id, "user", text);
    this.#connection.send("response.create");
  }

  stop() {
    this.#connection.send("response.cancel");
  }

  close() {
    this.#connection.close();
    this.#page.speaker?.silence();
  }

  #add(id, role, text) {
    const content = [{ type: role === "user" ? "input_text" : "output_text", text }];
    this.#connection.send("conversation.item.create", { item: { id, type: "message", role, content } });
  }

  /** After a lost connection, the new session is told what is on the screen. */
  #begin(voices) {
    const { settings, transcript } = this.#page;
    settings.offer(this.#session, voices);
    this.configure();
    for (const [id, entry] of transcript.entries) {
      if (entry.text.trim()) this.#add(id, entry.role, entry.text);
      if (entry.role === "user") this.#settle(id, entry.text);
    }
    this.#greeted.resolve();
  }

  #settle(id, text) {
    if (text.trim()) this.#page.transcript.entry(id, "user").write(text);
    else this.#page.transcript.remove(id);
  }

  #write({ response_id, item_id, delta }) {
    const entry = this.#page.transcript.entry(item_id, "assistant");
    entry.write(entry.text + delta);
    this.#itemOfResponse.set(response_id, item_id);
  }

  async #truncate({ item_id, audio_sent_ms }) {
    this.paused = false;
    const dropped = await (this.#page.speaker?.silence() ?? 0);
    const audio_end_ms = Math.max(0, Math.round(audio_sent_ms - 1000 * dropped));
    this.#connection.send("conversation.item.truncate", { item_id, content_index: 0, audio_end_ms });
    this.#connection.send("conversation.item.retrieve", { item_id }); // to learn which words those were
  }

  #end({ id, status, status_details }) {
    this.replying = false;
    if (status === "failed")
      this.#page.onProblem(new Problem("The reply failed", status_details?.error?.message ?? ""));
    if (status === "completed")
      this.#page.onReply(this.#page.transcript.find(this.#itemOfResponse.get(id))?.text ?? "");
  }

  #handlers = {
    "session.created": ({ session }) => (this.#session = session),
    "s2s.voices": ({ voices }) => this.#begin(voices),

    "input_audio_buffer.speech_started": ({ item_id }) => {
      this.hearing = true;
      this.#uncommitted.add(item_id);
      this.#page.transcript.entry(item_id, "user").write("", { live: true });
    },
    "s2s.caption": ({ item_id, text }) => this.#page.transcript.find(item_id)?.write(text, { live: true }),
    "input_audio_buffer.speech_stopped": ({ item_id }) => {
      this.hearing = false;
      // A noise ends here, with no commit to follow.
      setTimeout(
        () => this.#uncommitted.delete(item_id) && this.#page.transcript.remove(item_id),
        COMMIT_PATIENCE_MS,
      );
    },
    "input_audio_buffer.committed": ({ item_id }) => this.#uncommitted.delete(item_id),
    "conversation.item.input_audio_transcription.completed": ({ item_id, transcript }) =>
      this.#settle(item_id, transcript),
    "conversation.item.input_audio_transcription.failed": ({ item_id, error }) => {
      this.#settle(item_id, "");
      this.#page.onProblem(new Problem("Your words were lost", error.message));
    },

    "response.created": () => (this.replying = true),
    "response.output_audio_transcript.delta": (event) => this.#write(event),
    "response.output_text.delta": (event) => this.#write(event),
    "response.output_audio.delta": ({ delta }) => this.#page.speaker.play(delta),
    "response.output_audio.done": () => this.#page.speaker.flush(),
    "response.done": ({ response }) => this.#end(response),
    "s2s.turn_report": ({ response_id, report }) =>
      this.#page.transcript.addTiming(this.#itemOfResponse.get(response_id), report),

    "s2s.playback.paused": () => {
      this.paused = true;
      this.#page.speaker.pause();
    },
    "s2s.playback.resumed": () => {
      this.paused = false;
      this.#page.speaker.resume();
    },
    "s2s.playback.silenced": (event) => this.#truncate(event),
    "conversation.item.retrieved": ({ item }) =>
      this.#page.transcript.find(item.id)?.cutAfter(item.content[0]?.transcript ?? ""),
    "conversation.item.deleted": ({ item_id }) => this.#page.transcript.remove(item_id),

    error: ({ error }) =>
      HARMLESS.includes(error.code) ||
      this.#page.onProblem(new Problem("The server objected", error.message)),
  };
}
