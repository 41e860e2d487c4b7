"""The openai package leaves playback, truncation and tools to its user."""

import asyncio
import base64
import json
import time

import line
from openai import AsyncOpenAI

WEATHER = {
    "type": "function",
    "name": "get_weather",
    "parameters": {"type": "object", "properties": {"city": {"type": "string"}}},
}


async def listen(call):
    playing, began = None, 0.0
    async for event in call:
        match event.type:
            case "response.output_audio.delta":
                if playing != event.item_id:
                    playing, began = event.item_id, time.monotonic()
                line.play(base64.b64decode(event.delta))
            case "input_audio_buffer.speech_started" if playing:
                heard = round((time.monotonic() - began) * 1000)
                await call.conversation.item.truncate(item_id=playing, content_index=0, audio_end_ms=heard)
                line.report("interrupted")
            case "conversation.item.input_audio_transcription.completed":
                line.report("heard", event.transcript)
            case "response.output_audio_transcript.done":
                line.report("said", event.transcript)
                playing = None
            case "response.function_call_arguments.done":
                output = line.weather(**json.loads(event.arguments))
                result = {"type": "function_call_output", "call_id": event.call_id, "output": output}
                await call.conversation.item.create(item=result)
                await call.response.create()
            case "error":
                line.report("error", event.error.message)


async def main():
    client = AsyncOpenAI(base_url=line.URL, api_key=line.KEY)
    async with client.realtime.connect(model="gpt-realtime") as call:
        audio = {"input": {"transcription": {"model": "whisper-1"}}, "output": {"voice": "marin"}}
        session = {"type": "realtime", "instructions": line.INSTRUCTIONS, "tools": [WEATHER], "audio": audio}
        await call.session.update(session=session)
        await call.response.create()
        listening = asyncio.create_task(listen(call))
        async for pcm in line.microphone():
            await call.input_audio_buffer.append(audio=base64.b64encode(pcm).decode())
        listening.cancel()


asyncio.run(main())
