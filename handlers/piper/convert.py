"""Cuts a Piper voice in three: a planner, from phonemes to a prior for each frame; a flow, from those to
latent frames; and a vocoder, from those to sound.

The last two are most of the work and look only a few frames each way, so they can run a window at a time.
"""

import re
import sys
from pathlib import Path

import onnx
from onnx.utils import Extractor

_FLOW_ENTRY = re.compile(r"flow\.flows\.\d+\.pre\.weight")


def convert(voice: Path, target: Path) -> None:
    model = onnx.load(voice)
    graph = model.graph
    # The flow begins by splitting the priors in two, and masks the convolution of one half.
    entries = [node for node in graph.node if any(map(_FLOW_ENTRY.fullmatch, node.input))][:1]
    halves, entered = [node.input[0] for node in entries], [node.output[0] for node in entries]
    taps = {
        "priors": [node.input[0] for node in graph.node if set(halves) & set(node.output)],
        "mask": [node.input[1] for node in graph.node if node.input[:1] == entered and node.op_type == "Mul"],
        "latents": [node.input[0] for node in graph.node if "dec.conv_pre.bias" in node.input],
        "durations": [node.output[0] for node in graph.node if node.op_type == "Ceil"],
    }
    for name, tensors in taps.items():
        if len(tensors) != 1:
            sys.exit("it is not a Piper voice")
        for node in graph.node:
            node.input[:] = [name if tensor in tensors else tensor for tensor in node.input]
            node.output[:] = [name if tensor in tensors else tensor for tensor in node.output]
        graph.value_info.append(
            onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, None, None])
        )

    inputs = [value.name for value in graph.input]
    speaker = ["sid"] if "sid" in inputs else []
    parts = {
        "planner": (inputs, ["priors", "durations"]),
        "flow": (["priors", "mask", *speaker], ["latents"]),
        "vocoder": (["latents", *speaker], [graph.output[0].name]),
    }
    extractor = Extractor(model)
    for name, ends in parts.items():
        onnx.save(extractor.extract_model(*ends), target / f"{name}.onnx")


if __name__ == "__main__":
    sys.setrecursionlimit(20_000)  # older versions of onnx walk the graph by recursion
    convert(*map(Path, sys.argv[1:]))
