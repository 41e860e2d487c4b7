"""`WS /v1/audio/speech/ws`: text in pieces, and one utterance out. The protocol is Nari Labs'."""

from contextlib import closing, suppress
from typing import Any, Literal

from starlette import status
from starlette.types import Receive, Scope, Send
from starlette.websockets import WebSocket, WebSocketDisconnect

from s2s.audio.pcm import to_pcm16
from s2s.contracts import S2SError, TTSHandler
from s2s.realtime.parsing import read_json
from s2s.realtime.wire import WIRE_RATE, ProtocolError, Shape, checked, new_id
from s2s.server.errors import described, error_body
from s2s.server.intake import Intake
from s2s.server.speaking import LARGEST_MESSAGE, Speaking, SpeechOptions
from s2s.server.tasks import first_to_end

PROTOCOL = "nari.speech.v1"
OWN_PROTOCOL = "s2s.speech.v1"
"""The same, for a client in a conversation: its text is said as it is, and it is told the progress."""
LONGEST_TEXT = 20_000
PATIENCE_SECONDS = 30.0
"""An utterance holds one of the voice's places, so it may not wait for its text or its release for ever."""

_CLOSE_CODES = {500: status.WS_1011_INTERNAL_ERROR, 503: status.WS_1013_TRY_AGAIN_LATER}
_AUDIO = {"encoding": "pcm_s16le", "sample_rate": WIRE_RATE, "channels": 1}


class _Start(SpeechOptions):
    type: Literal["request.start"]
    response_format: Literal["pcm"] = "pcm"
    held: bool = False


class _Input(Shape):
    type: Literal["input_text.append", "input_text.end", "response.release", "response.cancel"]
    sequence: int | None = None
    text: str = ""


class SpeechSocket:
    def __init__(self, tts: TTSHandler) -> None:
        self._tts = tts

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        socket = WebSocket(scope, receive, send)
        protocol = next((name for name in (OWN_PROTOCOL, PROTOCOL) if name in scope["subprotocols"]), None)
        await socket.accept(protocol)
        with suppress(WebSocketDisconnect):
            try:
                await _Exchange(socket, protocol or PROTOCOL).run(self._tts)
            except (ProtocolError, S2SError) as error:
                http_status, code, message, param = described(error)
                await socket.send_json({"type": "error", **error_body(http_status, code, message, param)})
                await socket.close(_CLOSE_CODES.get(http_status, status.WS_1008_POLICY_VIOLATION))
            else:
                await socket.close()


class _Exchange:
    def __init__(self, socket: WebSocket, protocol: str) -> None:
        self._socket, self._protocol = socket, protocol
        self._intake = Intake(socket)
        self._chunks, self._stop_reason = 0, "stop"

    async def run(self, tts: TTSHandler) -> None:
        await self._send("session.created", protocol=self._protocol, audio=_AUDIO)
        options, request_id = checked(_Start, await self._receive(PATIENCE_SECONDS)), new_id("speech")
        request = options.request(tts.voices, options.held)
        with closing(Speaking(tts, request, filtered=self._protocol == PROTOCOL)) as speaking:
            await self._send("request.configured")
            await self._send("response.started", request_id=request_id, audio=_AUDIO)
            await first_to_end(self._read(speaking, options.held), self._write(speaking))
        await self._send(
            "response.done", request_id=request_id, stop_reason=self._stop_reason, audio_chunks=self._chunks
        )

    async def _read(self, speaking: Speaking, held: bool) -> None:
        sequence = length = 0
        ended = False
        while True:
            event = checked(_Input, await self._receive(None if ended and not held else PATIENCE_SECONDS))
            if event.type == "response.cancel":
                self._stop_reason = "cancelled"
                return
            if event.type == "response.release":
                speaking.release()
                held = False
                continue
            if ended:
                raise ProtocolError("input_already_ended", "The text has ended; open another socket.")
            if event.sequence not in (None, sequence):
                raise ProtocolError("invalid_value", f"sequence: expected {sequence}.", "sequence")
            if (length := length + len(event.text)) > LONGEST_TEXT:
                message = f"The text is longer than {LONGEST_TEXT} characters."
                raise ProtocolError("string_above_max_length", message, "text")
            await speaking.write(event.text)
            await self._send("input_text.ack", event=event.type, sequence=sequence)
            if ended := event.type == "input_text.end":
                speaking.finish()
            sequence += 1

    async def _write(self, speaking: Speaking) -> None:
        async for chunk in speaking.audio():
            if self._protocol == OWN_PROTOCOL:
                await self._send("response.progress", spoken=chunk.spoken, waited=chunk.waited)
            await self._socket.send_bytes(to_pcm16(chunk.samples))
            self._chunks += 1

    async def _receive(self, timeout: float | None) -> dict[str, Any]:
        if len(message := await self._intake.read(timeout)) >= LARGEST_MESSAGE:
            raise ProtocolError("request_too_large", f"The message is larger than {LARGEST_MESSAGE} bytes.")
        return read_json(message)

    async def _send(self, kind: str, **fields: Any) -> None:
        await self._socket.send_json({"type": kind, **fields})
