import asyncio

import line
from pipecat.frames import frames
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineParams, PipelineWorker
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.processors.aggregators.llm_response_universal import LLMContextAggregatorPair
from pipecat.services.llm_service import FunctionCallParams
from pipecat.services.openai.realtime import events
from pipecat.services.openai.realtime.llm import OpenAIRealtimeLLMService
from pipecat.transports.base_output import BaseOutputTransport
from pipecat.transports.base_transport import TransportParams
from pipecat.workers.runner import WorkerRunner


async def get_weather(params: FunctionCallParams, city: str):
    """The weather in a city.

    Args:
        city: Its name.
    """
    await params.result_callback(line.weather(city))


class Speaker(BaseOutputTransport):
    async def start(self, frame):
        await super().start(frame)
        await self.set_transport_ready(frame)

    async def write_audio_frame(self, frame):
        line.play(frame.audio)
        return True

    async def process_frame(self, frame, direction):
        await super().process_frame(frame, direction)
        if isinstance(frame, frames.InterruptionFrame):
            line.report("interrupted")


async def main():
    listening = events.AudioInput(transcription=events.InputAudioTranscription())
    session = events.SessionProperties(audio=events.AudioConfiguration(input=listening))
    llm = OpenAIRealtimeLLMService(
        base_url=f"{line.URL.replace('http', 'ws', 1)}/realtime",
        api_key=line.KEY,
        settings=OpenAIRealtimeLLMService.Settings(
            system_instruction=line.INSTRUCTIONS, session_properties=session
        ),
    )
    user, assistant = LLMContextAggregatorPair(LLMContext(tools=[get_weather]))
    speaker = Speaker(TransportParams(audio_out_enabled=True))
    rates = PipelineParams(audio_in_sample_rate=line.RATE, audio_out_sample_rate=line.RATE)
    worker = PipelineWorker(Pipeline([user, llm, speaker, assistant]), params=rates, enable_rtvi=False)
    user.add_event_handler("on_user_turn_message_added", lambda _, turn: line.report("heard", turn.content))
    assistant.add_event_handler(
        "on_assistant_turn_stopped", lambda _, turn: line.report("said", turn.content)
    )
    worker.add_event_handler("on_pipeline_error", lambda _, frame: line.report("error", frame.error))

    runner = WorkerRunner(handle_sigint=False)
    await runner.add_workers(worker)
    running = asyncio.create_task(runner.run())
    await worker.queue_frame(frames.LLMRunFrame())
    async for pcm in line.microphone():
        await worker.queue_frame(frames.InputAudioRawFrame(pcm, line.RATE, 1))
    await runner.cancel()
    await running


asyncio.run(main())
