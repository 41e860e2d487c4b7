"""The ASGI apps. Every route stands behind the same guard, and every model behind the admission."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.routing import BaseRoute, Route, WebSocketRoute

from s2s.config import ServerArguments
from s2s.contracts import SpeechListener, SpeechRequest, TTSHandler, Utterance
from s2s.runtime.runtime import Runtime
from s2s.runtime.voice_places import voice_places
from s2s.server.admission import Admission, Places, usual_calls
from s2s.server.client_secrets import client_secrets_route
from s2s.server.guard import Guard
from s2s.server.keys import Keys
from s2s.server.metrics import Metrics
from s2s.server.page import page_routes
from s2s.server.realtime import effective_session, realtime_routes
from s2s.server.speech import speech_routes
from s2s.server.status import metrics_route, probe_routes


class App(Starlette):
    """What the two apps share."""

    def __init__(self, admission: Admission, key: str | None, arguments: ServerArguments) -> None:
        self.admission, self.metrics, self.keys = admission, Metrics(admission), Keys(key)
        self._public: set[str] = set()
        super().__init__(middleware=[Middleware(Guard, self.keys, arguments.origins, self._public)])
        self.add_public(probe_routes(admission))
        self.routes.append(metrics_route(self.metrics))

    def add_public(self, routes: Sequence[Route]) -> None:
        self._public.update(route.path for route in routes)
        self.routes.extend(routes)

    def add_models(self, routes: Sequence[BaseRoute], places: Places) -> None:
        """Their sockets and POSTs run a model, and so each needs a place."""
        for route in routes:
            if isinstance(route, WebSocketRoute) or (
                isinstance(route, Route) and "POST" in (route.methods or ())
            ):
                route.app = self.admission.before(route.app, places)
        self.routes.extend(routes)


def create_app(
    runtime: Runtime,
    key: str | None = None,
    arguments: ServerArguments | None = None,
    usual: int | None = None,
) -> App:
    """The runtime must be loaded, and stays the caller's to close. `usual` stands for `usual_calls`."""
    arguments, voice = arguments or ServerArguments(), voice_places(runtime.handlers.tts)
    usual = usual or usual_calls(runtime.handlers.llm.remote)
    calls = arguments.max_calls or min(usual, voice.calls or usual)
    speech = voice.spare if arguments.max_speech_requests is None else arguments.max_speech_requests
    app = App(admission := Admission(calls, speech), key, arguments)
    app.add_models(realtime_routes(runtime, app.metrics.observe), admission.calls)
    app.add_models(speech_routes(cast(TTSHandler, _AfterCalls(runtime.handlers.tts))), admission.speech)
    app.routes.append(client_secrets_route(app.keys, partial(effective_session, runtime)))
    app.add_public(page_routes())
    runtime.observers.append(app.metrics.observe)
    return app


def create_speech_app(
    tts: TTSHandler, key: str | None = None, arguments: ServerArguments | None = None
) -> App:
    """The speech routes alone, for a voice that runs apart from the other models."""
    arguments = arguments or ServerArguments()
    app = App(admission := Admission(0, arguments.max_speech_requests), key, arguments)
    app.add_models(speech_routes(tts), admission.speech)
    return app


class _AfterCalls:
    """The calls' voice, in the time that they leave."""

    def __init__(self, tts: TTSHandler) -> None:
        self._tts = tts

    def __getattr__(self, name: str) -> Any:
        return getattr(self._tts, name)

    def speak(self, request: SpeechRequest, listener: SpeechListener) -> Utterance:
        return self._tts.speak(replace(request, background=True), listener)
