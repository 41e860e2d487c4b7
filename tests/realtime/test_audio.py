import base64
import json

import numpy as np
import pytest

from s2s.audio.g711 import from_g711, to_g711
from s2s.audio.pcm import from_pcm16, to_pcm16
from s2s.audio.resample import resample
from s2s.realtime.audio import PCM, AudioFormat, Decoder, Encoder
from tests.fakes import speech
from tests.realtime.wired import Wired, encoded

FORMATS = [PCM, AudioFormat(type="audio/pcmu"), AudioFormat(type="audio/pcma")]


@pytest.mark.parametrize(
    ("law", "codes", "levels"),
    [
        ("pcm_mulaw", b"\x00\x80\xff\xef", [-32124, 32124, 0, 132]),
        ("pcm_alaw", b"\x2a\xaa\xd5\x55", [-32256, 32256, 8, -8]),
    ],
)
def test_the_laws_have_the_standards_levels(law, codes, levels):
    assert (from_g711(law, codes) * 32768).tolist() == levels
    assert to_g711(law, from_g711(law, codes)) == codes
    assert to_g711(law, np.float32([-2, 2])) == codes[:2]


@pytest.mark.parametrize("format", FORMATS)
def test_a_stream_survives_both_ways_to_its_last_sample_however_it_is_cut(format):
    sound = speech("", 1.0, 22_050)
    encoder, decoder = Encoder(format, 22_050), Decoder(format, 16_000)
    data = b"".join(map(base64.b64decode, [*map(encoder.push, np.array_split(sound, 43)), encoder.flush()]))
    assert len(data) == (48_000 if format == PCM else 8_000)
    heard = [*(decoder.push(data[at : at + 999]) for at in range(0, len(data), 999)), decoder.flush()]
    np.testing.assert_allclose(np.concatenate(heard), resample(sound, 22_050, 16_000), atol=0.01)


def test_a_long_append_arrives_whole_with_its_echo_flag():
    inbound, pcm = Wired().inbound, to_pcm16(speech("", 2.5, 24_000))
    append = {"type": "input_audio_buffer.append", "audio": encoded(pcm), "echo": True}
    sounds = list(inbound.receive(json.dumps(append)))
    assert all(sound.echo for sound in sounds)
    rest, _ = inbound.receive('{"type": "input_audio_buffer.commit"}')
    heard = np.concatenate([sound.samples for sound in (*sounds, rest)])
    np.testing.assert_allclose(heard, resample(from_pcm16(pcm), 24_000, 16_000), atol=1e-4)


def test_offsets_count_all_audio_across_a_change_of_format():
    call = Wired()
    call.pause(1)
    call.listen_with(format={"type": "audio/pcmu"}, turn_detection={"prefix_padding_ms": 300})
    sound = np.concatenate([np.zeros(8000, np.float32), speech("Hello there.", 0.6, 8000)])
    [started] = call.send("input_audio_buffer.append", audio=encoded(to_g711("pcm_mulaw", sound)))
    assert started["audio_start_ms"] == pytest.approx(1700, abs=70)
