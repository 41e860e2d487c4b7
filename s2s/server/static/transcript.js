// The conversation as it is shown, and the figures beside it.

import { byId, element } from "./dom.js";
import { milliseconds, timingView } from "./timing.js";

const SHORTEST_SCALE_MS = 500;

class Entry {
  #words = element("p", "words");
  /** As far as it was heard. */
  text = "";

  constructor(role) {
    this.role = role;
    this.#words.dir = "auto";
    const [className, name] = role === "user" ? ["user", "You: "] : ["agent", "Agent: "];
    this.node = element("li", className, element("span", "unseen", name), this.#words);
  }

  /** Live words may still change. */
  write(text, { live = false } = {}) {
    this.text = text;
    this.#words.textContent = text.trimStart();
    this.node.classList.toggle("live", live);
  }

  cutAfter(heard) {
    const shown = this.#words.textContent.trim();
    const kept = heard.trim();
    this.write(kept);
    if (shown === kept) return;
    if (shown.startsWith(kept)) {
      const [, space, rest] = shown.slice(kept.length).match(/(\s*)(.*)/s);
      this.#words.append(space, element("s", "unheard", rest));
    }
    if (!this.node.querySelector(".remark")) this.#words.after(element("p", "remark", "Interrupted"));
  }
}

export class Transcript {
  #list = byId("transcript");
  #entries = new Map();
  #latencies = [];

  constructor() {
    // It follows the newest words, unless the user has scrolled up to read.
    const scroller = byId("scroller");
    let following = true;
    let top = 0;
    scroller.addEventListener("scroll", () => {
      const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 24;
      following = atEnd || (following && scroller.scrollTop >= top);
      top = scroller.scrollTop;
    });
    const observer = new ResizeObserver(() => following && scroller.scrollTo(0, scroller.scrollHeight));
    observer.observe(this.#list);
    observer.observe(scroller);
  }

  get entries() {
    return [...this.#entries];
  }

  find(id) {
    return this.#entries.get(id);
  }

  /** Adds the entry if it is new. */
  entry(id, role) {
    if (!this.#entries.has(id)) {
      this.#entries.set(id, new Entry(role));
      this.#list.append(this.find(id).node);
    }
    return this.find(id);
  }

  remove(id) {
    this.find(id)?.node.remove();
    this.#entries.delete(id);
  }

  addTiming(id, report) {
    if (report.first_audio_latency === null || !this.find(id)) return;
    this.find(id).node.append(timingView(report));
    this.#latencies.push(1000 * report.first_audio_latency);
    const sorted = this.#latencies.toSorted((a, b) => a - b);
    const middle = (sorted.length - 1) / 2;
    byId("last").textContent = milliseconds(this.#latencies.at(-1));
    byId("median").textContent = milliseconds((sorted[Math.floor(middle)] + sorted[Math.ceil(middle)]) / 2);
    this.#list.style.setProperty("--longest", Math.max(SHORTEST_SCALE_MS, sorted.at(-1))); // one scale for all
  }

  clear() {
    this.#list.replaceChildren();
    this.#entries.clear();
    this.#latencies = [];
    byId("last").textContent = byId("median").textContent = "–";
  }
}
