"""Writes a Whisper checkpoint as two int8 graphs: an encoder for any window, and a decoder with a cache."""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
from transformers import AutoTokenizer, WhisperForConditionalGeneration

from ..onnx_graph import Graph, array, read_checkpoint


def convert(source: Path, target: Path) -> None:
    whisper = read_checkpoint(WhisperForConditionalGeneration, source)
    _encoder(whisper.model).save(target / "encoder.onnx")
    _decoder(whisper.model.decoder).save(target / "decoder.onnx")
    banned = whisper.generation_config.suppress_tokens or []
    (target / "banned_tokens.json").write_text(json.dumps(banned))
    AutoTokenizer.from_pretrained(source).backend_tokenizer.save(str(target / "tokenizer.json"))


def _encoder(model: Any) -> Graph:
    """Features in; out, the keys and values that each layer of the decoder attends to."""
    graph, encoder = Graph(blockwise=False), model.encoder
    x = graph.input("features", np.float32, 1, encoder.conv1.in_channels, "frames")
    for conv in (encoder.conv1, encoder.conv2):
        x = graph.op("Conv", x, array(conv.weight), array(conv.bias), pads=[1, 1], strides=conv.stride)
        x = graph.op("Gelu", x)
    x = graph.op("Transpose", x, perm=[0, 2, 1])
    positions = graph.input("positions", np.int64, "heard")
    x = graph.op("Add", x, graph.op("Gather", array(encoder.embed_positions.weight), positions))
    weights = _attention_weights(graph, positions)

    for layer in encoder.layers:
        attention, normed = layer.self_attn, _norm(graph, x, layer.self_attn_layer_norm)
        parts = [
            graph.linear(normed, each) for each in (attention.q_proj, attention.k_proj, attention.v_proj)
        ]
        attended = _attend(graph, parts, weights, attention)
        x = _feed_forward(graph, graph.op("Add", x, graph.linear(attended, attention.out_proj)), layer)

    x = _norm(graph, x, encoder.layer_norm)
    for index, layer in enumerate(model.decoder.layers):
        attention = layer.encoder_attn
        for name, projection in (("keys", attention.k_proj), ("values", attention.v_proj)):
            heads = graph.op("Reshape", graph.linear(x, projection), np.array([0, 0, -1, attention.head_dim]))
            graph.output(f"heard_{name}{index}", graph.op("Transpose", heads, perm=[0, 2, 1, 3]))
    return graph


def _decoder(decoder: Any) -> Graph:
    graph = Graph()
    x, positions = graph.read_tokens(decoder.embed_tokens)
    x = graph.op("Add", x, graph.op("Gather", array(decoder.embed_positions.weight), positions))
    weights = _attention_weights(graph, positions)

    for index, layer in enumerate(decoder.layers):
        own, cross = layer.self_attn, layer.encoder_attn
        packed = graph.linear(_norm(graph, x, layer.self_attn_layer_norm), own.q_proj, own.k_proj, own.v_proj)
        attended = graph.cached_attention([packed, "", ""], own.num_heads, own.num_heads, own.head_dim)
        x = graph.op("Add", x, graph.linear(attended, own.out_proj))

        shape = 1, cross.num_heads, "heard", cross.head_dim
        heard = [graph.input(f"heard_{name}{index}", np.float32, *shape) for name in ("keys", "values")]
        queries = graph.linear(_norm(graph, x, layer.encoder_attn_layer_norm), cross.q_proj)
        attended = _attend(graph, [queries, *heard], weights, cross)
        x = _feed_forward(graph, graph.op("Add", x, graph.linear(attended, cross.out_proj)), layer)

    graph.output("logits", graph.linear(_norm(graph, x, decoder.layer_norm), decoder.embed_tokens))
    return graph


def _attention_weights(graph: Graph, positions: str) -> str:
    """How many of the full window's positions each one heard stands for, as a row of logs per query."""
    shape = graph.op("Concat", np.array([1, 1]), graph.op("Shape", positions), np.array([1]), axis=0)
    return graph.op("Expand", graph.input("log_counts", np.float32, "heard"), shape)


def _attend(graph: Graph, parts: list[str], weights: str, attention: Any) -> str:
    return graph.op(
        "com.microsoft.MultiHeadAttention", *parts, "", "", weights, num_heads=attention.num_heads
    )


def _feed_forward(graph: Graph, x: str, layer: Any) -> str:
    hidden = graph.op("Gelu", graph.linear(_norm(graph, x, layer.final_layer_norm), layer.fc1))
    return graph.op("Add", x, graph.linear(hidden, layer.fc2))


def _norm(graph: Graph, x: str, norm: Any) -> str:
    return graph.op("LayerNormalization", x, array(norm.weight), array(norm.bias), epsilon=norm.eps)


if __name__ == "__main__":
    convert(*map(Path, sys.argv[1:]))
