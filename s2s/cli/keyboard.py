"""The keyboard of `s2s talk`: typing, mute and push-to-talk, under the running transcript."""

import asyncio
import signal
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, redirect_stderr, redirect_stdout, suppress
from typing import TextIO, cast

from prompt_toolkit import PromptSession
from prompt_toolkit.application import get_app_session
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.filters import Always, Condition
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.patch_stdout import StdoutProxy

from s2s.cli.terminal import harmless, show
from s2s.client.conversation import Conversation
from s2s.dialogue.events import Caption, Event, SpeechStarted, SpeechStopped, Transcribed

FIRST_REPEAT = 1.0
"""A held key starts to repeat within this many seconds."""
REPEAT_GAP = 0.2
"""A held key that does not repeat for this long has been let go."""
_REDRAW_GAP = 0.05


def is_terminal() -> bool:
    return bool(sys.stdin and sys.stdin.isatty()) and (sys.stdout.isatty() or sys.stderr.isatty())


def type_from_pipe(conversation: Conversation) -> None:
    """Each line is a typed turn, sent once the one before is answered. The microphone outlasts the pipe."""

    def read() -> None:
        # Not `sys.stdin`, whose lock the interpreter needs in order to exit.
        with suppress(OSError), open(0, encoding="utf-8-sig", errors="replace", closefd=False) as lines:
            for line in filter(None, map(str.strip, lines)):
                conversation.send_text(line)
                conversation.wait_idle()

    if sys.stdin:
        threading.Thread(target=read, name="typing", daemon=True).start()


class TalkKey:
    """Tap to start and to send, or hold. Terminals report no release, so a held key shows by repeating."""

    def __init__(self, begin: Callable[[], None], end: Callable[[], None]) -> None:
        self.talking = False
        self._begin, self._end = begin, end
        self._pressed_at = 0.0
        self._release: asyncio.TimerHandle | None = None

    def press(self, now: float) -> None:
        since, self._pressed_at = now - self._pressed_at, now
        if self._release:
            self._release.cancel()
        if not self.talking:
            self.talking = True
            self._begin()
        elif since > FIRST_REPEAT:
            self._let_go()
        else:
            self._release = asyncio.get_running_loop().call_later(REPEAT_GAP, self._let_go)

    def _let_go(self) -> None:
        self.talking = False
        self._end()


class Keyboard:
    """Runs on the main thread, so that whatever ends the command restores the terminal first."""

    def __init__(self, push_to_talk: bool) -> None:
        self._push_to_talk = push_to_talk
        self._unfinished = self._caption = ""
        with redirect_stdout(sys.stdout if sys.stdout.isatty() else sys.stderr):
            screen = get_app_session().output  # chosen once; a transcript that goes to a file stays clean
        self._talk_key = TalkKey(lambda: self._conversation.begin_turn(), self._end_turn)
        self._prompt = PromptSession[str](
            self._above_the_cursor,
            key_bindings=self._keys(),
            erase_when_done=True,
            enable_suspend=True,
            output=screen,
        )
        self._prompt.default_buffer.accept_handler = self._send
        self._prompt.app.min_redraw_interval = _REDRAW_GAP
        for window in self._prompt.layout.find_all_windows():
            window.wrap_lines = Always()  # otherwise the lines above the cursor are cut at the screen's edge

    def write(self, text: str) -> None:
        """Whole lines are printed. The rest stays above the prompt until it is whole."""
        *lines, self._unfinished = (self._unfinished + text).split("\n")
        for line in lines:
            show(line)
        self._prompt.app.invalidate()

    def follow(self, event: Event) -> None:
        if isinstance(event, Caption | SpeechStarted | SpeechStopped | Transcribed):
            self._caption = event.text if isinstance(event, Caption) else ""
            self._prompt.app.invalidate()

    def run(self, conversation: Conversation) -> None:
        self._conversation = conversation
        with ThreadPoolExecutor(1, "conversation") as thread, ExitStack() as screen:
            running = thread.submit(conversation.run)
            screen.callback(conversation.stop)
            above = cast(TextIO, screen.enter_context(StdoutProxy(sleep_between_writes=_REDRAW_GAP)))
            if sys.stdout.isatty():
                screen.enter_context(redirect_stdout(above))
            if sys.stderr.isatty():
                screen.enter_context(redirect_stderr(above))
            try:
                asyncio.run(self._attend(running))
            except EOFError:
                pass
            except _CtrlC:  # a terminal in raw mode sends no signal
                signal.raise_signal(signal.SIGINT)
        if self._unfinished:
            show(self._unfinished)
        running.result()

    async def _attend(self, running: Future[None]) -> None:
        app = self._prompt.app

        async def leave_with_the_conversation() -> None:
            while not running.done():
                await asyncio.sleep(_REDRAW_GAP)
            if not app.is_done:
                app.exit()

        await app.run_async(
            pre_run=lambda: cast(None, app.create_background_task(leave_with_the_conversation())),
            handle_sigint=False,
            set_exception_handler=False,
        )

    def _keys(self) -> KeyBindings:
        keys = KeyBindings()

        @keys.add("c-c")
        def interrupt(event: KeyPressEvent) -> None:
            event.app.exit(exception=_CtrlC)

        @keys.add("tab", filter=not self._push_to_talk)
        def mute(_: KeyPressEvent) -> None:
            self._conversation.muted = not self._conversation.muted

        @keys.add(" ", filter=Condition(lambda: self._push_to_talk and not self._prompt.default_buffer.text))
        def talk(_: KeyPressEvent) -> None:
            self._talk_key.press(time.monotonic())

        return keys

    def _end_turn(self) -> None:
        self._conversation.end_turn()
        self._prompt.app.invalidate()

    def _send(self, line: Buffer) -> bool:
        if text := line.text.strip():
            self._conversation.send_text(text)
        return False  # clear the line

    def _above_the_cursor(self) -> StyleAndTextTuples:
        if self._talk_key.talking:
            colour, state = "ansigreen", "talking"
        elif self._push_to_talk:
            colour, state = "", "space to talk"
        else:
            colour, state = ("ansired", "muted") if self._conversation.muted else ("ansigreen", "listening")
        lines = [("", self._unfinished), ("italic", self._caption and f"You:   {self._caption}")]
        shown: StyleAndTextTuples = [(style, f"{harmless(text)}\n") for style, text in lines if text]
        return [*shown, (f"bold {colour}", f"[{state}]"), ("", " > ")]


class _CtrlC(Exception):
    pass
