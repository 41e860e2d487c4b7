// Where a reply's milliseconds went, from the server's report. See docs/telemetry.md.

import { element } from "./dom.js";

const STAGES = {
  vad: ["Pause", "From your last word until the pause was noticed."],
  stt: ["Hear", "Speech to text."],
  llm: ["Think", "Until the language model’s first text. It goes on writing while the voice starts."],
  tts: ["Voice", "From that text to the first sound, with the wait for enough words."],
  wait: ["Wait", "Making sure that it was the agent’s turn. The stages above ran inside this same silence."],
};

export const milliseconds = (time) => `${Math.round(time).toLocaleString("en")} ms`;

/**
 * Each stage's start and length. Hearing is counted on from the user's last word, and answering back from
 * the first sound. What lies between them is waiting; where they cross, they ran at the same time.
 */
export function layOut(report) {
  const [vad, stt, llm, tts, hold, total] = ["vad", "stt", "llm", "tts", "hold", "first_audio"].map(
    (stage) => 1000 * (report[`${stage}_latency`] ?? 0),
  );
  const heard = vad + stt;
  const asked = total - hold - tts - llm;
  const spans = [
    ["vad", 0, vad],
    ["stt", vad, heard],
    ["wait", heard, asked],
    ["llm", asked, asked + llm],
    ["tts", asked + llm, total - hold],
    ["wait", total - hold, total],
  ]
    // Work that was done before the user stopped kept nobody waiting.
    .map(([stage, start, end]) => [stage, Math.max(0, start), Math.min(total, end)])
    .map(([stage, start, end]) => ({ stage, start, length: end - start }))
    .filter(({ length }) => length >= 0.5);
  return { total, spans, overlapping: heard > Math.max(0, asked) + 1 };
}

export function timingView(report) {
  const { total, spans, overlapping } = layOut(report);
  const bar = element("span", overlapping ? "bar overlapping" : "bar", ...spans.map(segment));
  const legend = element("span", "legend");
  const notes = element("dl");
  const note = (name, text) => notes.append(element("dt", "", name), element("dd", "", text));
  for (const [stage, [name, meaning]] of Object.entries(STAGES)) {
    const length = spans.reduce((sum, span) => sum + (span.stage === stage ? span.length : 0), 0);
    if (!length) continue;
    const queued = 1000 * report[`${stage}_wait`];
    legend.append(element("span", stage, `${name} ${Math.round(length)} `));
    note(name, queued >= 1 ? `${meaning} It queued for ${milliseconds(queued)}.` : meaning);
  }
  const overlap = overlapping ? "Stages overlapped, so it is less than their sum. " : "";
  note("Total", `${overlap}Timed in the server: the network and your sound devices add to it.`);
  const summary = element("summary", "", element("span", "total", `${milliseconds(total)} `), bar, legend);
  return element("details", "timing", summary, notes);
}

function segment({ stage, start, length }) {
  const made = element("span", stage);
  made.style.setProperty("--start", start);
  made.style.setProperty("--length", length);
  return made;
}
