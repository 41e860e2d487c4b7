"""`s2s devices`."""

from argparse import Namespace

from s2s.audio.devices import NoSound, devices
from s2s.cli.terminal import show
from s2s.config import Settings


def run(_options: Namespace, _settings: Settings) -> None:
    found = {
        "Microphones (audio.input_device)": devices("input"),
        "Speakers (audio.output_device)": devices("output"),
    }
    if not any(found.values()):
        raise NoSound("There is no sound device. Connect one, or use `s2s serve` or `s2s talk --input`.")
    for heading, listed in found.items():
        show(heading if listed else f"{heading}: none")
        for device in listed:
            default = ", default" if device.default else ""
            show(f"{device.index:4}  {device.name} ({device.rate} Hz, {device.channels} channels{default})")
