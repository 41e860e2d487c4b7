"""Converts a Whisper checkpoint to the folder that faster-whisper and CTranslate2 load."""

import sys

from ctranslate2.converters import TransformersConverter
from transformers import AutoTokenizer

if __name__ == "__main__":
    source, target = sys.argv[1:]
    TransformersConverter(source).convert(target, quantization="int8", force=True)
    AutoTokenizer.from_pretrained(source).backend_tokenizer.save(f"{target}/tokenizer.json")
