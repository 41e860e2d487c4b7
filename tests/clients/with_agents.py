import asyncio

import line
from agents import function_tool, set_tracing_disabled
from agents.realtime import RealtimeAgent, RealtimeModelSendRawMessage, RealtimeRunner


@function_tool
def get_weather(city: str) -> str:
    """The weather in a city."""
    return line.weather(city)


async def listen(session):
    async for event in session:
        match event.type:
            case "audio":
                line.play(event.audio.data)
            case "audio_interrupted":
                line.report("interrupted")
            case "history_updated":
                for item in event.history:
                    if item.type == "message" and item.status == "completed" and item.content:
                        kind = "heard" if item.role == "user" else "said"
                        line.report(kind, item.content[0].transcript or "")
            case "error":
                line.report("error", str(event.error))


async def main():
    set_tracing_disabled(True)
    agent = RealtimeAgent(name="Guide", instructions=line.INSTRUCTIONS, tools=[get_weather])
    runner = RealtimeRunner(agent, config={"tracing_disabled": True})
    server = {"url": f"{line.URL.replace('http', 'ws', 1)}/realtime", "api_key": line.KEY}
    async with await runner.run(model_config=server) as session:
        listening = asyncio.create_task(listen(session))
        await session.model.send_event(RealtimeModelSendRawMessage({"type": "response.create"}))
        async for pcm in line.microphone():
            await session.send_audio(pcm)
        listening.cancel()


asyncio.run(main())
