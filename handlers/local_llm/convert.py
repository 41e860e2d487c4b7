"""Writes a checkpoint of the Llama family as an int8 graph that updates its cache in place."""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForCausalLM

from ..onnx_graph import Graph, Weights
from .onnx_model import LONGEST_CONTEXT


def convert(source: Path, target: Path) -> None:
    model: Any
    model, report = AutoModelForCausalLM.from_pretrained(source, output_loading_info=True)
    if report["missing_keys"]:
        sys.exit(f"it lacks {min(report['missing_keys'])}")
    config, body, graph = model.config, model.model, Graph()
    cache_shape = [config.num_key_value_heads, body.layers[0].self_attn.head_dim]

    x = graph.embedding(graph.input("tokens", np.int64, 1, "new"), _array(body.embed_tokens.weight))
    last, length = graph.input("last", np.int32, 1), graph.input("length", np.int32)
    angles = body.rotary_emb(torch.zeros(1), torch.arange(LONGEST_CONTEXT)[None])
    cos, sin = (graph.constant(_array(table[0, :, : cache_shape[1] // 2])) for table in angles)

    for index, layer in enumerate(body.layers):
        attention, mlp = layer.self_attn, layer.mlp
        names = f"keys{index}", f"values{index}"
        cache = [graph.input(name, np.float32, 1, cache_shape[0], "room", cache_shape[1]) for name in names]
        attended, *updated = graph.ops(
            "com.microsoft.GroupQueryAttention",
            3,
            *_queries_keys_values(graph, _norm(graph, x, layer.input_layernorm), attention),
            *(*cache, last, length, cos, sin),
            num_heads=config.num_attention_heads,
            kv_num_heads=config.num_key_value_heads,
            do_rotary=1,
        )
        for name, value in zip(names, updated, strict=True):
            graph.output(f"new_{name}", value)
        x = graph.op("Add", x, _linear(graph, attended, attention.o_proj))
        normed = _norm(graph, x, layer.post_attention_layernorm)
        gate = graph.op("com.microsoft.QuickGelu", _linear(graph, normed, mlp.gate_proj), alpha=1.0)  # SiLU
        hidden = graph.op("Mul", gate, _linear(graph, normed, mlp.up_proj))
        x = graph.op("Add", x, _linear(graph, hidden, mlp.down_proj))

    newest = graph.op("Gather", x, np.array([-1]), axis=1)
    graph.output("logits", _linear(graph, _norm(graph, newest, body.norm), model.lm_head))
    graph.save(target / "model.onnx")


def _queries_keys_values(graph: Graph, x: str, attention: Any) -> list[str]:
    projections = attention.q_proj, attention.k_proj, attention.v_proj
    if not hasattr(attention, "q_norm"):
        return [_linear(graph, x, *projections), "", ""]
    queries, keys, values = (_linear(graph, x, projection) for projection in projections)

    def normed_by_head(x: str, norm: Any) -> str:
        heads = graph.op("Reshape", x, np.array([0, 0, -1, attention.head_dim]))
        return graph.op("Reshape", _norm(graph, heads, norm), np.array([0, 0, -1]))

    return [normed_by_head(queries, attention.q_norm), normed_by_head(keys, attention.k_norm), values]


def _linear(graph: Graph, x: str, *layers: Any) -> str:
    """The layers' results side by side, from one product."""
    bias = None if layers[0].bias is None else np.concatenate([_array(layer.bias) for layer in layers])
    return graph.linear(x, np.concatenate([_array(layer.weight) for layer in layers]), bias)


def _norm(graph: Graph, x: str, norm: Any) -> str:
    return graph.op("SimplifiedLayerNormalization", x, _array(norm.weight), epsilon=norm.variance_epsilon)


def _array(tensor: torch.Tensor) -> Weights:
    return tensor.detach().float().numpy()


if __name__ == "__main__":
    convert(*map(Path, sys.argv[1:]))
