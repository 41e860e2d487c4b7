import numpy as np
import pytest
import torch

from s2s_handlers.onnx_graph import Graph
from s2s_handlers.onnx_session import open_session


def test_the_largest_int8_products_do_not_overflow(tmp_path):
    layer, graph = torch.nn.Linear(256, 16, bias=False), Graph(blockwise=False)
    torch.nn.init.ones_(layer.weight)
    graph.output("sums", graph.linear(graph.input("x", np.float32, 8, 256), layer))
    graph.save(tmp_path / "sum.onnx")
    (sums,) = open_session(tmp_path / "sum.onnx", 1).run(None, {"x": np.ones((8, 256), np.float32)})
    assert sums == pytest.approx(256, rel=0.01)
