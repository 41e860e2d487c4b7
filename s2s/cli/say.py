"""`s2s say`."""

from argparse import Namespace
from contextlib import closing

from s2s.audio.devices import NoSound, find_device
from s2s.audio.files import check_audio_output, write_audio
from s2s.audio.playback import Playback
from s2s.audio.speech import speech_chunks, synthesise
from s2s.audio.streams import Speaker
from s2s.config import AudioArguments, Settings
from s2s.contracts import S2SError, TTSHandler
from s2s.text import SpeechFilter


def run(options: Namespace, settings: Settings) -> None:
    speakable = SpeechFilter()
    text = speakable.push(options.text.encode(errors="ignore").decode()) + speakable.flush()
    if not any(map(str.isalnum, text)):
        raise S2SError("The text has no words to say.")
    if options.output:
        check_audio_output(options.output)
    else:
        try:
            find_device("output", settings.audio)
        except NoSound as error:
            raise S2SError(f"{error} Or save the speech with --output FILE.wav.") from error
    with closing(settings.tts.create()) as tts:
        tts.load()
        if options.output:
            write_audio(options.output, synthesise(tts, text), tts.sample_rate)
        else:
            _play(tts, text, settings.audio)


def _play(tts: TTSHandler, text: str, audio: AudioArguments) -> None:
    playback = Playback(tts.sample_rate, tts.sample_rate)
    speaker = Speaker(audio, playback)
    speaker.open()
    try:
        for chunk in speech_chunks(tts, text):
            playback.play(chunk)
        playback.flush()
        while not playback.drained.wait(0.1):
            if speaker.stopped():
                raise S2SError(f"{speaker} has stopped.")
    finally:
        speaker.finish()
