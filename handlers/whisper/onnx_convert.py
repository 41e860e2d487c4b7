"""Writes a Whisper checkpoint as two int8 graphs: an encoder for any window, and a decoder with a cache."""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
from transformers import AutoTokenizer, WhisperForConditionalGeneration

from ..onnx_graph import Graph, array, read_checkpoint
from .silence import STRETCH, Silence, silences


def convert(source: Path, target: Path) -> None:
    whisper = read_checkpoint(WhisperForConditionalGeneration, source).float()
    _encoder(whisper.model).save(target / "encoder.onnx")
    _decoder(whisper.model.decoder).save(target / "decoder.onnx")
    banned = whisper.generation_config.suppress_tokens or []
    (target / "banned_tokens.json").write_text(json.dumps(banned))
    AutoTokenizer.from_pretrained(source).backend_tokenizer.save(str(target / "tokenizer.json"))


def _encoder(model: Any) -> Graph:
    """The start of a window in; out, what each layer of the decoder attends to in the whole of it."""
    graph, encoder, silence = Graph(blockwise=False), model.encoder, silences(model)
    x = graph.input("features", np.float32, 1, encoder.conv1.in_channels, "frames")
    for conv in (encoder.conv1, encoder.conv2):
        x = graph.op("Conv", x, array(conv.weight), array(conv.bias), pads=[1, 1], strides=conv.stride)
        x = graph.op("Gelu", x)
    x = graph.op("Transpose", x, perm=[0, 2, 1])
    length = graph.op("Shape", x, start=1, end=2)
    x = graph.op("Add", x, graph.op("Slice", array(encoder.embed_positions.weight), np.array([0]), length))

    for layer in encoder.layers:
        attention, normed = layer.self_attn, _norm(graph, x, layer.self_attn_layer_norm)
        window = _window(graph, normed, attention, silence[attention])
        attended = _attend(graph, normed, window, attention)
        x = _feed_forward(graph, graph.op("Add", x, attended), layer)

    x = _norm(graph, x, encoder.layer_norm)
    for index, layer in enumerate(model.decoder.layers):
        window = _window(graph, x, layer.encoder_attn, silence[layer.encoder_attn])
        for name, value in zip(Silence._fields, window, strict=True):
            graph.output(f"heard_{name}{index}", value)
    return graph


def _decoder(decoder: Any) -> Graph:
    graph = Graph()
    x, positions = graph.read_tokens(decoder.embed_tokens)
    x = graph.op("Add", x, graph.op("Gather", array(decoder.embed_positions.weight), positions))

    for index, layer in enumerate(decoder.layers):
        own, cross = layer.self_attn, layer.encoder_attn
        packed = graph.linear(_norm(graph, x, layer.self_attn_layer_norm), own.q_proj, own.k_proj, own.v_proj)
        attended = graph.cached_attention([packed, "", ""], own.num_heads, own.num_heads, own.head_dim)
        x = graph.op("Add", x, graph.linear(attended, own.out_proj))

        shapes: list[list[int | str]] = [["heard", cross.head_dim], ["heard", cross.head_dim], [1, "heard"]]
        window = [
            graph.input(f"heard_{name}{index}", np.float32, 1, cross.num_heads, *shape)
            for name, shape in zip(Silence._fields, shapes, strict=True)
        ]
        attended = _attend(graph, _norm(graph, x, layer.encoder_attn_layer_norm), window, cross)
        x = _feed_forward(graph, graph.op("Add", x, attended), layer)

    graph.output("logits", graph.linear(_norm(graph, x, decoder.layer_norm), decoder.embed_tokens))
    return graph


def _window(graph: Graph, x: str, attention: Any, silence: Silence) -> list[str]:
    """The keys, values and log counts of the positions in `x`, followed by those of the silence."""
    window = []
    for projection, silent in ((attention.k_proj, silence.keys), (attention.v_proj, silence.values)):
        heads = graph.op("Reshape", graph.linear(x, projection), np.array([0, 0, -1, attention.head_dim]))
        window.append(
            graph.op("Concat", graph.op("Transpose", heads, perm=[0, 2, 1, 3]), silent[None], axis=2)
        )
    length = graph.op("Shape", x, start=1, end=2)
    log_counts = graph.op(
        "Gather", silence.log_counts[:, :, None], graph.op("Div", length, np.array(STRETCH))
    )
    zeros_first = graph.op("Mul", length, np.array([1, 0]))
    return [*window, graph.op("Pad", log_counts, zeros_first, "", np.array([3]))]


def _attend(graph: Graph, x: str, window: list[str], attention: Any) -> str:
    keys, values, log_counts = window
    for_each_query = graph.op("Concat", graph.op("Shape", x, start=1, end=2), np.array([1]), axis=0)
    inputs = (
        graph.linear(x, attention.q_proj),
        keys,
        values,
        "",
        "",
        graph.op("Expand", log_counts, for_each_query),
    )
    attended = graph.op("com.microsoft.MultiHeadAttention", *inputs, num_heads=attention.num_heads)
    return graph.linear(attended, attention.out_proj)


def _feed_forward(graph: Graph, x: str, layer: Any) -> str:
    hidden = graph.op("Gelu", graph.linear(_norm(graph, x, layer.final_layer_norm), layer.fc1))
    return graph.op("Add", x, graph.linear(hidden, layer.fc2))


def _norm(graph: Graph, x: str, norm: Any) -> str:
    return graph.op("LayerNormalization", x, array(norm.weight), array(norm.bias), epsilon=norm.eps)


if __name__ == "__main__":
    convert(*map(Path, sys.argv[1:]))
