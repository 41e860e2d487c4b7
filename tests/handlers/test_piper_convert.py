import json

import numpy as np
import pytest
import torch
from piper import PiperConfig
from piper.train.vits.models import SynthesizerTrn

from s2s_handlers.onnx_session import open_session
from s2s_handlers.piper.convert import convert
from s2s_handlers.piper.voice import Voice


class Speaking(SynthesizerTrn):
    def forward(self, ids, lengths, scales, speaker):
        noises = {"noise_scale": scales[0], "length_scale": scales[1], "noise_scale_w": scales[2]}
        return self.infer(ids, lengths, sid=speaker, **noises)[0].unsqueeze(1)


def export_a_voice_of_three_speakers(file):
    torch.manual_seed(0)
    text = {"inter_channels": 8, "hidden_channels": 8, "filter_channels": 8, "n_heads": 2, "n_layers": 1}
    blocks = {"resblock": "2", "resblock_kernel_sizes": [3], "resblock_dilation_sizes": [[1, 2]]}
    stages = {"upsample_rates": [4], "upsample_initial_channel": 8, "upsample_kernel_sizes": [8]}
    rest = {"kernel_size": 3, "p_dropout": 0, "n_speakers": 3, "gin_channels": 4}
    model = Speaking(256, 9, 8, **text, **blocks, **stages, **rest).eval()
    for weights in model.flow.parameters():  # a new flow changes nothing
        torch.nn.init.normal_(weights, std=0.3)
    example = torch.ones(1, 20, dtype=int), torch.tensor([20]), torch.ones(3), torch.tensor([0])
    names = {"input_names": ["input", "input_lengths", "scales", "sid"], "dynamic_axes": {"input": [1]}}
    torch.onnx.export(model, example, file, opset_version=15, dynamo=False, **names)


@pytest.mark.filterwarnings("ignore")
def test_the_parts_of_a_voice_with_several_speakers_make_its_sound(tts, tmp_path):
    export_a_voice_of_three_speakers(file := tmp_path / "voice.onnx")
    convert(file, tmp_path)
    fields = json.loads(tts._files[tts.voices[0]].with_suffix(".onnx.json").read_bytes())
    voice = Voice(tmp_path, PiperConfig.from_dict(fields | {"num_speakers": 3, "default_speaker_id": 2}))
    phonemes = voice.phonemes("Good morning.")
    priors, _ = voice.plan(phonemes, variation=0)

    ids = np.array([voice._piper.phonemes_to_ids(phonemes)])
    inputs = {"input": ids, "input_lengths": np.array([ids.size]), "scales": np.float32([0, 1, 0])}
    (whole,) = open_session(file, 1).run(None, inputs | {"sid": np.array([2])})
    sound = voice.render(voice.latents(priors, 0, len(priors)))
    np.testing.assert_allclose(sound, np.clip(whole.ravel() * voice._gain, -1, 1), atol=1e-4)
