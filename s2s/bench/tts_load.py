"""Open-loop load on a speech route, and what a player with no buffer makes of each answer."""

import asyncio
import json
import random
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field

import h11
import numpy as np

from s2s.audio.pcm import from_pcm16
from s2s.realtime.wire import WIRE_RATE

_AUDIBLE = 10 ** (-45 / 20)
_HOP = WIRE_RATE // 100
_BYTES_A_SECOND = 2 * WIRE_RATE
_PATIENCE_SECONDS = 120


@dataclass
class Answer:
    text: str
    arrivals: list[tuple[float, bytes]] = field(default_factory=list)
    """Seconds since the request was sent, and the PCM that came then."""
    status: int | None = None
    """None if the answer broke off."""

    @property
    def pcm(self) -> bytes:
        return b"".join(piece for _, piece in self.arrivals)

    def playback(self) -> tuple[float | None, int]:
        """When the player first sounds, and how often it runs dry."""
        onset, first_sound, underruns = _onset(self.pcm), None, 0
        played, dry_at = 0.0, self.arrivals[0][0] if self.arrivals else 0.0
        for at, piece in self.arrivals:
            underruns += at > dry_at
            start, seconds = max(at, dry_at), len(piece) / _BYTES_A_SECOND
            if onset is not None and played <= onset < played + seconds:
                first_sound = start + onset - played
            played, dry_at = played + seconds, start + seconds
        return first_sound, underruns


def _onset(pcm: bytes) -> float | None:
    """The start of the first of two audible 20 ms windows in a row, 10 ms apart."""
    samples = from_pcm16(pcm)
    if len(samples) < 3 * _HOP:
        return None
    loud = np.lib.stride_tricks.sliding_window_view(samples, 2 * _HOP)[::_HOP].std(axis=1) >= _AUDIBLE
    found = np.flatnonzero(loud[:-1] & loud[1:])
    return int(found[0]) * _HOP / WIRE_RATE if len(found) else None


def offer_load(port: int, texts: Sequence[str], rps: float, seconds: float) -> list[Answer]:
    """Requests arrive at random, `rps` a second on average, however the earlier ones fare."""
    dice, moments = random.Random(0), [0.0]
    while (moment := moments[-1] + dice.expovariate(rps)) < seconds:
        moments.append(moment)

    async def all_requests() -> list[Answer]:
        requests = (_request(port, texts[index % len(texts)], at) for index, at in enumerate(moments))
        return await asyncio.gather(*requests)

    return asyncio.run(all_requests())


async def _request(port: int, text: str, delay: float) -> Answer:
    await asyncio.sleep(delay + 0.1)
    answer = Answer(text)
    try:
        async with asyncio.timeout(_PATIENCE_SECONDS):
            reader, writer = await asyncio.open_connection("127.0.0.1", port)
            with closing(writer):
                await _exchange(reader, writer, answer)
    except (OSError, h11.ProtocolError):
        answer.status = None
    return answer


async def _exchange(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, answer: Answer) -> None:
    body = json.dumps({"input": answer.text, "response_format": "pcm"}).encode()
    http = h11.Connection(h11.CLIENT)
    headers = [("Host", "127.0.0.1"), ("Content-Length", str(len(body)))]
    head = http.send(h11.Request(method="POST", target="/v1/audio/speech", headers=headers))
    request = head + http.send(h11.Data(body)) + http.send(h11.EndOfMessage())
    sent = arrived = time.perf_counter()
    writer.write(request)
    while not isinstance(event := http.next_event(), h11.EndOfMessage):
        if event is h11.NEED_DATA:
            http.receive_data(await reader.read(1 << 20))
            arrived = time.perf_counter()
        elif isinstance(event, h11.Response):
            answer.status = event.status_code
        elif isinstance(event, h11.Data) and answer.status == 200:
            answer.arrivals.append((arrived - sent, bytes(event.data)))
