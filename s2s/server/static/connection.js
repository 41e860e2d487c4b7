// The Realtime socket, opened as any web app would: with a short-lived secret.

import { Problem } from "./notices.js";

const EXTENSIONS = "captions,timings,playback,voices";
const PATIENCE_MS = 10_000;
const MOST_UNSENT_BYTES = 500_000; // about eight seconds of speech

export class KeyNeeded extends Problem {}

const unreachable = () =>
  new Problem("The server does not answer", "Check that it is running, then try again.");

/** A browser does not tell a page why its socket was refused. */
async function whyRefused() {
  const { status } = await fetch("ready", { signal: AbortSignal.timeout(PATIENCE_MS) })
    .then((response) => response.json())
    .catch(() => ({}));
  if (status === "full") return new Problem("The server is full", "Try again in a moment.");
  if (status === "draining") return new Problem("The server is shutting down", "Try again in a moment.");
  if (status === "ready")
    return new Problem("The server did not take the call", "Try again. A proxy on the way must allow WebSockets.");
  return unreachable();
}

/** Trades the key, which may be empty or a secret already, for a secret. */
export async function secretFor(key) {
  if (!/^[!-~]*$/.test(key)) throw new KeyNeeded("That is not a key", "A key is ASCII, with no spaces.");
  let response, answer;
  try {
    response = await fetch("v1/realtime/client_secrets", {
      method: "POST",
      headers: key ? { Authorization: `Bearer ${key}` } : {},
      signal: AbortSignal.timeout(PATIENCE_MS),
    });
    answer = await response.json();
  } catch {
    throw unreachable();
  }
  if (response.ok) return answer.value;
  if (response.status === 403 && key.startsWith("ek_")) return key;
  if (response.status === 401) throw new KeyNeeded("The key was refused", answer.error.message);
  throw new Problem("The server refused this page", answer.error?.message ?? "");
}

export class Connection {
  #socket;
  #onLost;
  /** Resolves once the socket is open. */
  opened;

  constructor(secret, onEvent, onLost) {
    const url = new URL(`v1/realtime?extensions=${EXTENSIONS}`, document.baseURI);
    url.protocol = url.protocol.replace("http", "ws");
    const socket = new WebSocket(url, ["realtime", `openai-insecure-api-key.${secret}`]);
    socket.onmessage = ({ data }) => onEvent(JSON.parse(data));
    this.opened = new Promise((resolve, reject) => {
      const timer = setTimeout(() => socket.close(), PATIENCE_MS);
      socket.onclose = () => whyRefused().then(reject);
      socket.onopen = () => {
        clearTimeout(timer);
        socket.onclose = onLost;
        resolve();
      };
    });
    this.#socket = socket;
    this.#onLost = onLost;
  }

  send(type, fields = {}) {
    // A network that has gone quiet closes nothing, so it shows only as a backlog.
    if (this.#socket.bufferedAmount > MOST_UNSENT_BYTES) this.#onLost();
    else if (this.#socket.readyState === WebSocket.OPEN)
      this.#socket.send(JSON.stringify({ type, ...fields }));
  }

  close() {
    this.#socket.onmessage = this.#socket.onclose = null;
    this.#socket.close();
  }
}
