// Joins the controls to the call, the microphone and the speaker.

import { Call } from "./call.js";
import { KeyNeeded, secretFor } from "./connection.js";
import { byId } from "./dom.js";
import { startMeters } from "./meters.js";
import { Microphone } from "./microphone.js";
import { announce, clearProblem, Problem, showProblem } from "./notices.js";
import { Settings } from "./settings.js";
import { Speaker } from "./speaker.js";
import { Transcript } from "./transcript.js";

const STATES = {
  idle: ["Press to talk", "Hands-free, until you press again"],
  connecting: ["One moment", "Allow the microphone if you are asked"],
  listening: ["Listening", "Press again to turn the microphone off"],
  hearing: ["Hearing you", "Take your time"],
  thinking: ["Thinking", "The reply is on its way"],
  speaking: ["Speaking", "Interrupt whenever you like"],
  paused: ["Holding on", "The reply goes on if that was nothing"],
  lost: ["Disconnected", "Press to reconnect"],
};
const INSECURE = new Problem(
  "Sound needs HTTPS",
  "Browsers give the microphone only to https:// pages and localhost. Set server.tls_cert. Until then you can type.",
);

const transcript = new Transcript();
const settings = new Settings(() => call?.configure());
let context, microphone, speaker, call;
let key = "";
let playing = false;
let opening = false;
let lost = false;
let actions = Promise.resolve();

function state() {
  if (lost) return "lost";
  if (call?.hearing) return "hearing";
  if (call?.paused) return "paused";
  if (playing) return "speaking";
  if (call?.replying) return "thinking";
  if (opening) return "connecting";
  return microphone?.isOpen ? "listening" : "idle";
}

function render() {
  byId("talk").ariaPressed = Boolean(microphone?.isOpen);
  if (document.body.dataset.state === state()) return;
  document.body.dataset.state = state();
  [byId("state").textContent, byId("hint").textContent] = STATES[state()];
}

/** What the user asks for is done in order, and a failure is shown. */
function act(action) {
  actions = actions
    .then(action)
    .catch((problem) => {
      if (problem instanceof KeyNeeded) {
        byId("key-form").hidden = false;
        byId("key").focus();
        if (!key) return;
      }
      showProblem(problem);
    })
    .finally(render);
}

/** Like `act`, with sound and a call at hand. A browser starts sound only within a press. */
function withCall(action) {
  if (isSecureContext) {
    clearProblem();
    context ??= new AudioContext({ latencyHint: "interactive" });
    context.resume();
  }
  act(async () => {
    if (context && !speaker) await startSound();
    if (!call) await connect();
    if (call) action();
  });
}

async function startSound() {
  await Promise.all(
    ["capture", "playback"].map((name) => context.audioWorklet.addModule(`static/${name}.worklet.js`)),
  );
  microphone = new Microphone(context, (audio) => call?.hear(audio));
  speaker = new Speaker(context, (busy) => {
    playing = busy;
    render();
  });
  startMeters(microphone, speaker);
}

async function connect() {
  call = new Call(await secretFor(key), {
    transcript,
    settings,
    speaker,
    onChange: render,
    onProblem: showProblem,
    // With the microphone open, a screen reader would talk into it.
    onReply: (text) => microphone?.isOpen || announce(text),
    onLost(reason = "") {
      hangUp();
      lost = true;
      showProblem(
        new Problem(
          "The connection was lost",
          `${reason} Press the microphone, or type, to go on from here.`,
        ),
      );
      render();
    },
  });
  lost = false;
  await call.ready.catch((problem) => {
    hangUp();
    throw problem;
  });
}

function hangUp() {
  microphone?.close();
  call?.close();
  call = null;
}

/** Nothing waits for this: the user may leave the browser's question unanswered, and type. */
function listen() {
  if (opening || microphone.isOpen) return;
  opening = true;
  microphone
    .open(onUnplugged)
    .catch(showProblem)
    .finally(() => {
      opening = false;
      if (!call) microphone.close(); // lost while the browser was asking
      render();
    });
}

function onUnplugged() {
  microphone.close();
  showProblem(
    new Problem("The microphone went away", "Reconnect it and press again. The conversation is kept."),
  );
  render();
}

function useKey(given) {
  act(async () => {
    key = given;
    await secretFor(key);
    if (!byId("key-form").hidden) byId("talk").focus();
    byId("key-form").hidden = true;
    if (isSecureContext) clearProblem();
    else showProblem(INSECURE);
  });
}

/** A link may carry a secret after `#key=`, which a browser sends to nobody. */
function useLink() {
  const given = location.hash.match(/^#key=(.*)/)?.[1] ?? key;
  history.replaceState(null, "", location.pathname);
  useKey(given);
}

byId("talk").addEventListener("click", () => {
  if (!isSecureContext) showProblem(INSECURE);
  else if (microphone?.isOpen) microphone.close();
  else withCall(listen);
  render();
});

byId("composer").addEventListener("submit", (event) => {
  event.preventDefault();
  // The words stay in their field until there is a call to take them.
  const field = byId("message");
  if (!field.value.trim()) return;
  withCall(() => {
    if (field.value.trim()) call.type(field.value.trim());
    field.value = "";
  });
});

byId("key-form").addEventListener("submit", (event) => {
  event.preventDefault();
  useKey(byId("key").value.trim());
});

byId("reset").addEventListener("click", () => {
  const wasListening = microphone?.isOpen;
  act(() => {
    hangUp();
    transcript.clear();
    lost = false;
    announce("New conversation");
  });
  if (wasListening) withCall(listen);
  else if (isSecureContext) clearProblem();
});

byId("open-settings").addEventListener("click", () => withCall(() => byId("settings").showModal()));
byId("stop").addEventListener("click", () => {
  call?.stop();
  byId("talk").focus(); // this button is about to go
});
addEventListener("keydown", ({ key }) => key === "Escape" && !byId("settings").open && call?.stop());
addEventListener("hashchange", useLink);
document.addEventListener("visibilitychange", () => context?.resume()); // a phone suspends a hidden page's sound

useLink();
