from types import SimpleNamespace

import numpy as np

from s2s.bench.turns import STAGES, Trial, chart, measure, summary
from s2s.runtime.runtime import Runtime
from tests.fakes import FakeTTS, fake_handlers, silence, speech


def test_the_chart_shows_each_stage_to_one_scale():
    def trial(seconds):
        times = dict.fromkeys(STAGES) | {"stt_latency": seconds / 2, "first_audio_latency": seconds}
        return Trial(SimpleNamespace(**times), cut_in=seconds > 0.3)

    lines = chart(summary([trial(0.4), trial(0.1), trial(0.2), Trial(None, False)])).splitlines()
    assert lines[2].split() == ["stt", "100", "200", "█" * 10 + "░" * 10]
    assert lines[-2].split()[-3:] == ["200", "400", "█" * 20 + "░" * 20]
    assert lines[-1] == "4 turns, 1 unanswered, 1 cut in on"


def test_a_reply_in_mid_recording_is_a_cut_in_and_the_last_reply_is_timed():
    recording = np.concatenate([speech("Hello there."), silence(1.2), speech("Good day.")])
    with Runtime(fake_handlers(tts=FakeTTS(word_seconds=30))) as runtime:
        trial = measure(runtime, recording)
    assert (trial.cut_in, trial.report.heard) == (True, "Good day.")
