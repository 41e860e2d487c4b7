"""Events of our own. A client receives only those that it names in its URL, as stock clients reject them."""

from dataclasses import asdict, dataclass, fields, replace
from typing import Self

from s2s.dialogue import events
from s2s.dialogue.settings import Options
from s2s.realtime.session import Served
from s2s.realtime.wire import Json, ProtocolError, milliseconds, server_event


@dataclass(frozen=True)
class Extensions:
    captions: bool = False
    playback: bool = False
    timings: bool = False
    voices: bool = False

    @classmethod
    def named(cls, listed: str) -> Self:
        names, known = set(listed.replace(",", " ").split()), [field.name for field in fields(cls)]
        if not names.issubset(known):
            raise ProtocolError("invalid_value", f"The extensions are {', '.join(known)}.", "extensions")
        return cls(**dict.fromkeys(names, True))

    def applied(self, options: Options) -> Options:
        return replace(options, captions=self.captions, client_pauses=self.playback)

    def greeting(self, served: Served) -> list[Json]:
        offer = server_event("s2s.voices", voices=list(served.voices), calls_tools=served.calls_tools)
        return [offer] if self.voices else []

    def report(self, event: events.Event) -> list[Json]:
        match event:
            case events.Caption(item_id, text) if self.captions:
                return [server_event("s2s.caption", item_id=item_id, text=text)]
            case events.ReplyPaused(reply_id) if self.playback:
                return [server_event("s2s.playback.paused", response_id=reply_id)]
            case events.ReplyResumed(reply_id) if self.playback:
                return [server_event("s2s.playback.resumed", response_id=reply_id)]
            case events.Silenced(item_id, sent) if self.playback:
                return [
                    server_event("s2s.playback.silenced", item_id=item_id, audio_sent_ms=milliseconds(sent))
                ]
            case events.TurnReport(reply_id) if self.timings:
                return [server_event("s2s.turn_report", response_id=reply_id, report=asdict(event))]
        return []
