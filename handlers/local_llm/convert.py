"""Writes a checkpoint of the Llama family as an int8 graph that updates its cache in place."""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForCausalLM

from ..onnx_graph import Graph, array, read_checkpoint
from .onnx_model import LONGEST_CONTEXT


def convert(source: Path, target: Path) -> None:
    model = read_checkpoint(AutoModelForCausalLM, source)
    body, graph = model.model, Graph()
    heads = model.config.num_attention_heads, model.config.num_key_value_heads
    head_size = body.layers[0].self_attn.head_dim
    cos_and_sin = body.rotary_emb(torch.zeros(1), torch.arange(LONGEST_CONTEXT)[None])
    rotation = [graph.constant(array(table[0, :, : head_size // 2])) for table in cos_and_sin]

    x, _ = graph.read_tokens(body.embed_tokens)
    for layer in body.layers:
        attention, mlp = layer.self_attn, layer.mlp
        parts = _queries_keys_values(graph, _norm(graph, x, layer.input_layernorm), attention)
        attended = graph.cached_attention(parts, *heads, head_size, rotation)
        x = graph.op("Add", x, graph.linear(attended, attention.o_proj))

        normed = _norm(graph, x, layer.post_attention_layernorm)
        gate = graph.op("com.microsoft.QuickGelu", graph.linear(normed, mlp.gate_proj), alpha=1.0)  # SiLU
        hidden = graph.op("Mul", gate, graph.linear(normed, mlp.up_proj))
        x = graph.op("Add", x, graph.linear(hidden, mlp.down_proj))

    newest = graph.op("Gather", x, np.array([-1]), axis=1)
    graph.output("logits", graph.linear(_norm(graph, newest, body.norm), model.lm_head))
    graph.save(target / "model.onnx")


def _queries_keys_values(graph: Graph, x: str, attention: Any) -> list[str]:
    projections = attention.q_proj, attention.k_proj, attention.v_proj
    if not hasattr(attention, "q_norm"):
        return [graph.linear(x, *projections), "", ""]

    def normed_by_head(x: str, norm: Any) -> str:
        heads = graph.op("Reshape", x, np.array([0, 0, -1, attention.head_dim]))
        return graph.op("Reshape", _norm(graph, heads, norm), np.array([0, 0, -1]))

    queries, keys, values = (graph.linear(x, projection) for projection in projections)
    return [normed_by_head(queries, attention.q_norm), normed_by_head(keys, attention.k_norm), values]


def _norm(graph: Graph, x: str, norm: Any) -> str:
    return graph.op("SimplifiedLayerNormalization", x, array(norm.weight), epsilon=norm.variance_epsilon)


if __name__ == "__main__":
    convert(*map(Path, sys.argv[1:]))
