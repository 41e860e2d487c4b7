"""Headless Chromium, which can reach nothing but loopback."""

import base64
import os
import shutil
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

PATIENCE = 60
OTHER_NAME = "phone.test"
"""Leads to loopback, but the browser does not trust it as it does localhost."""


@contextmanager
def chromium(*flags, environment=None):
    """With an `environment` it uses the sound devices there, and otherwise its own stand-ins."""
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        (pytest.fail if os.environ.get("S2S_REQUIRE_BROWSER") else pytest.skip)("needs chromium")
    expect.set_options(timeout=1000 * PATIENCE)
    own = [
        "--no-proxy-server",
        f"--host-resolver-rules=MAP {OTHER_NAME} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        *([] if environment else ["--use-fake-device-for-media-stream"]),
        "--deny-permission-prompts",
    ]
    options = {"env": environment, "ignore_default_args": ["--mute-audio"]} if environment else {}
    with (
        sync_playwright() as driver,
        driver.chromium.launch(executable_path=program, args=[*own, *flags], **options) as browser,
    ):
        yield browser


@contextmanager
def visiting(browser, url, **options):
    """The page must break neither its own policy nor with an exception."""
    with browser.new_context(**{"permissions": ["microphone"]} | options) as context:
        context.add_init_script(path=Path(__file__).with_name("taps.js"))
        page, errors = context.new_page(), []
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(url)
        yield Visitor(page)
        assert not errors and not page.evaluate("violations")


class Visitor:
    def __init__(self, page):
        self.page = page
        self.talk = page.get_by_role("button", name="Talk")
        self.notice = page.get_by_role("alert")
        self.state = page.locator("#state")
        self.said = page.locator(".user .words")
        self.replies = page.locator(".agent .words")

    def start_talking(self):
        """With a microphone that hears only what `speak` is given."""
        self.page.evaluate("scriptMicrophone()")
        self.talk.click()
        expect(self.state).to_have_text("Listening")

    def speak(self, samples, rate=48_000):
        self.page.evaluate("(text) => speak(...JSON.parse(text))", f"[{samples.tolist()}, {rate}]")

    def type(self, text):
        self.page.get_by_label("Message").fill(text)
        self.page.get_by_label("Message").press("Enter")

    def events(self, kind):
        script = "(kind) => [...sent, ...received].filter(({type}) => type === kind)"
        return self.page.evaluate(script, kind)

    def until(self, kind, count=1):
        self._wait(lambda: len(self.events(kind)) >= count, kind)
        return self.events(kind)[count - 1]

    def heard(self):
        """All that the page has played, once it is quiet, and its rate."""
        expect(self.state).to_have_text("Listening")
        enough = self.page.evaluate("played.length") + 2 * 16384
        self._wait(lambda: self.page.evaluate("played.length") >= enough, "the end of the sound")
        text, rate = self.page.evaluate("[btoa(playedBytes()), rate]")
        return np.frombuffer(base64.b64decode(text), np.float32).copy(), rate

    def _wait(self, done, what):
        deadline = time.monotonic() + PATIENCE
        while not done():
            assert time.monotonic() < deadline, f"No {what}"
            self.page.wait_for_timeout(30)
