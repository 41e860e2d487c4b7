"""An agent session with no room: its audio comes and goes through the session's own input and output."""

import asyncio
import logging
import time

import aiohttp
import line
from livekit import rtc
from livekit.agents import Agent, AgentSession, function_tool
from livekit.agents.voice import io
from livekit.plugins import openai


@function_tool
async def get_weather(city: str) -> str:
    """The weather in a city."""
    return line.weather(city)


class Microphone(io.AudioInput):
    def __init__(self):
        super().__init__(label="test")
        self.ended, self._blocks = asyncio.Event(), line.microphone()

    async def __anext__(self):
        if pcm := await anext(self._blocks, None):
            return rtc.AudioFrame(pcm, line.RATE, 1, len(pcm) // 2)
        self.ended.set()
        raise StopAsyncIteration


class Speaker(io.AudioOutput):
    def __init__(self):
        super().__init__(label="test", capabilities=io.AudioOutputCapabilities(pause=False))
        self._began = None

    async def capture_frame(self, frame):
        await super().capture_frame(frame)
        if self._began is None:
            self._began = time.time()
            self.on_playback_started(created_at=self._began)
        line.play(bytes(frame.data))

    def flush(self):
        super().flush()
        asyncio.get_running_loop().call_later(0.2, self._finish, False)  # the server sends that far ahead

    def clear_buffer(self):
        if self._began:
            line.report("interrupted")
        self._finish(True)

    def _finish(self, interrupted):
        if self._began:
            played, self._began = time.time() - self._began, None
            self.on_playback_finished(playback_position=played, interrupted=interrupted)


class Errors(logging.Handler):
    """LiveKit only logs an event that it fails to handle."""

    def emit(self, record):
        line.report("error", self.format(record))


def added(event):
    if event.item.type == "message":
        line.report("heard" if event.item.role == "user" else "said", event.item.text_content or "")


async def main():
    logging.getLogger("livekit").addHandler(Errors(logging.ERROR))
    async with aiohttp.ClientSession() as http:
        model = openai.realtime.RealtimeModel(base_url=line.URL, api_key=line.KEY, http_session=http)
        session = AgentSession(llm=model, vad=None, turn_handling={"turn_detection": "realtime_llm"})
        session.input.audio, session.output.audio = (microphone := Microphone()), Speaker()
        session.on("conversation_item_added", added)
        await session.start(Agent(instructions=line.INSTRUCTIONS, tools=[get_weather]), record=False)
        session.generate_reply()
        await microphone.ended.wait()
        await session.aclose()


asyncio.run(main())
