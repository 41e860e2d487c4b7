"""`POST /v1/audio/speech`: a whole text in, and its audio out as it is made."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import closing
from typing import Annotated, Literal

from pydantic import Field
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.routing import BaseRoute, Route, WebSocketRoute
from starlette.types import Receive, Scope, Send

from s2s.audio.pcm import to_pcm16
from s2s.contracts import S2SError, SpeechChunk, TTSHandler
from s2s.realtime.parsing import read_json
from s2s.realtime.wire import WIRE_RATE, ProtocolError, checked, lacking
from s2s.server.errors import described, refusal
from s2s.server.speaking import LARGEST_MESSAGE, Speaking, SpeechOptions
from s2s.server.speech_socket import SpeechSocket
from s2s.server.tasks import first_to_end

UNREAD_SECONDS = 120.0
"""A request holds a place and its audio, so it may not wait for its reader for ever."""
_MEDIA_TYPES = {"mp3": "audio/mpeg", "opus": "audio/ogg"}


class _Body(SpeechOptions):
    input: str = Field(min_length=1, max_length=4096)
    response_format: Literal["mp3", "opus", "aac", "flac", "wav", "pcm"] = "mp3"
    stream_format: Annotated[str | None, lacking("server-sent events", "audio")] = None


def speech_routes(tts: TTSHandler) -> list[BaseRoute]:
    async def voices(request: Request) -> JSONResponse:
        return JSONResponse({"voices": list(tts.voices)})

    return [
        Route("/v1/audio/voices", voices),
        Route("/v1/audio/speech", _Speech(tts), methods=["POST"]),
        WebSocketRoute("/v1/audio/speech/ws", SpeechSocket(tts)),
    ]


class _Speech:
    def __init__(self, tts: TTSHandler) -> None:
        self._tts = tts

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            body = checked(_Body, read_json(await _read(Request(scope, receive))))
            with closing(Speaking(self._tts, body.request(self._tts.voices))) as speaking:
                await speaking.write(body.input)
                speaking.finish()
                await first_to_end(_answer(speaking, body.response_format, send), _gone(receive))
        except (ProtocolError, S2SError) as error:
            await refusal(*described(error))(scope, receive, send)
        except ClientDisconnect:
            pass


async def _read(request: Request) -> bytes:
    body = b""
    async for part in request.stream():
        if len(body := body + part) > LARGEST_MESSAGE:
            raise ProtocolError("request_too_large", f"The request is larger than {LARGEST_MESSAGE} bytes.")
    return body


async def _gone(receive: Receive) -> None:
    await receive()


async def _answer(speaking: Speaking, kind: str, send: Send) -> None:
    """The status waits for the first audio, so that a failure until then is told as one."""
    pieces = _encoded(speaking.audio(), kind)
    if (first := await anext(pieces, None)) is None:
        raise ProtocolError("invalid_value", "input: there is nothing in it to say.", "input")
    media_type = _MEDIA_TYPES.get(kind, f"audio/{kind}")
    headers = [(b"content-type", media_type.encode()), (b"x-sample-rate", b"%d" % WIRE_RATE)]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": first, "more_body": True})
    try:
        async for piece in pieces:
            async with asyncio.timeout(UNREAD_SECONDS):
                await send({"type": "http.response.body", "body": piece, "more_body": True})
    except (S2SError, TimeoutError):
        pass  # the answer is left unfinished, which breaks the connection
    else:
        await send({"type": "http.response.body"})


async def _encoded(audio: AsyncIterator[SpeechChunk], kind: str) -> AsyncIterator[bytes]:
    if kind == "pcm":
        async for chunk in audio:
            yield to_pcm16(chunk.samples)
        return
    from s2s.audio.encoding import Encoder

    encoder = None
    async for chunk in audio:
        encoder = encoder or Encoder(kind, WIRE_RATE)
        if piece := await asyncio.to_thread(encoder.push, chunk.samples):
            yield piece
    if encoder:
        yield encoder.flush()
