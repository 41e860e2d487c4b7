// The Node agents SDK. It meets the test as line.py describes.
import { RealtimeAgent, RealtimeSession, tool } from "@openai/agents-realtime";
import { z } from "zod";

const [base, apiKey] = process.argv.slice(2);
const report = (kind, value = null) => console.log(JSON.stringify([kind, value]));

const weather = tool({
  name: "get_weather",
  description: "The weather in a city.",
  parameters: z.object({ city: z.string() }),
  execute: ({ city }) => (report("tool", city), "sunny"),
});
const agent = new RealtimeAgent({ name: "Guide", instructions: "Answer briefly.", tools: [weather] });
const session = new RealtimeSession(agent, { transport: "websocket", tracingDisabled: true });

session.on("audio", (event) => report("audio", Buffer.from(event.data).toString("base64")));
session.on("audio_interrupted", () => report("interrupted"));
session.on("error", (event) => report("error", JSON.stringify(event)));
session.on("history_updated", (history) => {
  for (const item of history.filter((item) => item.type === "message" && item.status === "completed")) {
    report(item.role === "user" ? "heard" : "said", item.content[0]?.transcript ?? "");
  }
});

await session.connect({ url: `${base.replace("http", "ws")}/realtime`, apiKey });
session.transport.sendEvent({ type: "response.create" });
for await (const pcm of process.stdin) {
  session.sendAudio(Uint8Array.from(pcm).buffer);
}
session.close();
